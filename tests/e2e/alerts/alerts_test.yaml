# For `promtool test rules`. Each case asks which alerts fire.
rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy agent, a short outage and a long upgrade raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="belay"}', values: 1x10 0x2 1x50}
      - {series: 'belay_guard_in_force{job="belay",layer="floor"}', values: 1x60}
      - {series: 'belay_guard_verdicts_total{job="belay",verdict="allowed"}', values: 0+5x60}
      - {series: 'belay_guard_verdicts_total{job="belay",verdict="refused"}', values: 0x60}
      - {series: 'belay_guard_verdicts_total{job="belay",verdict="dry-run"}', values: 0+5x60}
      - {series: 'belay_webhook_abandoned_total{job="belay"}', values: 3x60}
      - {series: 'belay_releases{job="belay",state="pending"}', values: 1x60}
      - {series: 'belay_releases{job="belay",state="failed"}', values: 0x5 1x3 0x52}
      - {series: 'belay_releases{job="belay",state="degraded"}', values: 0x5 1x13 0x41}
      - {series: 'belay_release_stuck_seconds{job="belay",state="pending"}', values: 0+30x60}
      - {series: 'belay_policy_entries_left_out{job="belay"}', values: 0x60}
      - {series: 'belay_policy_write_failed{job="belay"}', values: 0x10 1x2 0x48}
      - {series: 'belay_journal_healthy{job="belay"}', values: 1x60}
      - {series: 'belay_journal_lag_seconds{job="belay"}', values: 1x60}
      - {series: 'belay_teardown_blockers{job="belay"}', values: 0x60}
      - {series: 'belay_engine_unreadable{job="belay",engine="fleet"}', values: 0x60}
      - {series: 'belay_trash_enabled{job="belay"}', values: 1x60}
      - {series: 'belay_trash_hold_in_force{job="belay"}', values: 0x2 1x57}
      - {series: 'belay_trash_volumes{job="belay",permitted="true"}', values: 3x60}
      - {series: 'belay_trash_last_unpermitted_timestamp_seconds{job="belay"}', values: 0x60}
      - {series: 'belay_trash_next_unpermitted_expiry_timestamp_seconds{job="belay"}', values: 0x60}
      - {series: 'belay_trash_stuck_volumes{job="belay"}', values: 0x5 2x3 0x50}
      - {series: 'belay_trash_held_volumes{job="belay"}', values: 0x5 2x8 0x45}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: retries every 30 minutes, across a restart, are one alert that ends
    interval: 1m
    input_series:
      - {series: 'belay_guard_verdicts_total{job="belay",pod="a",verdict="refused"}', values: 0x4 2x29 4x9 stale}
      - {series: 'belay_guard_verdicts_total{job="belay",pod="b",verdict="refused"}', values: _x46 0x18 2x29 4x120}
    promql_expr_test:
      - expr: count_over_time(ALERTS[99m30s])
        eval_time: 110m
        exp_samples: [{labels: '{alertname="BelayUninstallRefused",alertstate="firing",job="belay",severity="warning"}', value: 100}]
      - {expr: ALERTS, eval_time: 170m, exp_samples: []}

  - name: a release that fails at each retry is stuck, and so is one that stays pending
    interval: 1m
    input_series:
      - {series: 'belay_releases{job="belay",cluster="a",state="failed"}', values: 1 0x4 1 0x4 1 0x4 1 0x4 1 0x4}
      - {series: 'belay_release_stuck_seconds{job="belay",cluster="b",state="pending"}', values: 3500+60x30}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="BelayReleaseStuck",cluster="a"}', value: 1}
          - {labels: '{alertname="BelayReleaseStuck",cluster="b"}', value: 1}

  - name: a release that lacks objects for 15 minutes, across a restart, is one alert that ends when it is mended
    interval: 1m
    input_series:
      - {series: 'belay_releases{job="belay",pod="a",level="Observed",state="degraded"}', values: 1x9 stale}
      - {series: 'belay_releases{job="belay",pod="b",level="Observed",state="degraded"}', values: _x10 1x10 0x10}
      - {series: 'belay_releases{job="belay",pod="b",level="Protected",state="degraded"}', values: _x10 0x21}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: ALERTS
        eval_time: 15m
        exp_samples: [{labels: 'ALERTS{alertname="BelayReleaseDegraded",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 22m, exp_samples: []}

  - name: an engine that stays held fires, and one that belay gets past does not
    interval: 1m
    input_series:
      - {series: 'belay_releases{job="belay",cluster="stays",state="held"}', values: 1x40}
      - {series: 'belay_releases{job="belay",cluster="passes",state="held"}', values: 1x5 0x35}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 30m
        exp_samples:
          - {labels: 'ALERTS{alertname="BelayEngineHeld",alertstate="firing",cluster="stays",job="belay",severity="warning"}', value: 1}

  - name: a missing layer or a missing agent leaves the guard out of force, but audit mode does not
    interval: 1m
    input_series:
      - {series: 'belay_guard_in_force{job="belay",cluster="broken",layer="floor"}', values: 0x20}
      - {series: 'belay_guard_in_force{job="belay",cluster="broken",layer="webhook"}', values: 0x20}
      - {series: 'belay_guard_in_force{job="belay",cluster="auditing",layer="floor"}', values: 0x20}
      - {series: 'belay_audit_mode{job="belay",cluster="auditing"}', values: 1x20}
      - {series: 'up{job="belay",cluster="gone"}', values: 1x3 stale}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="BelayGuardNotInForce",cluster="broken"}', value: 1}
          - {labels: '{alertname="BelayGuardNotInForce",cluster="gone"}', value: 1}

  - name: one abandoned request raises an alert that ends
    interval: 1m
    input_series:
      - {series: 'belay_webhook_abandoned_total{job="belay",pod="a"}', values: 0x4 1x30}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 6m
        exp_samples: [{labels: 'ALERTS{alertname="BelayWebhookAbandoned",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: the admission policy, the journal, teardowns and adapters
    interval: 1m
    input_series:
      - {series: 'belay_policy_entries_left_out{job="belay",cluster="crowded"}', values: 7x20}
      - {series: 'belay_policy_write_failed{job="belay",cluster="forbidden"}', values: 1x20}
      - {series: 'belay_journal_healthy{job="belay",cluster="full"}', values: 0x20}
      - {series: 'belay_journal_lag_seconds{job="belay",cluster="slow"}', values: 0+60x20}
      - {series: 'belay_teardown_blockers{job="belay",cluster="blocked"}', values: 2x20}
      - {series: 'belay_engine_unreadable{job="belay",cluster="blind",engine="fleet"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BelayPolicyIncomplete",cluster="crowded"}', value: 1}
          - {labels: '{alertname="BelayPolicyIncomplete",cluster="forbidden"}', value: 1}
          - {labels: '{alertname="BelayJournalFailing",cluster="full"}', value: 1}
          - {labels: '{alertname="BelayJournalFailing",cluster="slow"}', value: 1}
          - {labels: '{alertname="BelayTeardownBlocked",cluster="blocked"}', value: 1}
          - {labels: '{alertname="BelayAdapterBlind",cluster="blind"}', value: 1}

  - name: data that enters the trash without a permit is one alert for an hour, across a restart
    interval: 1m
    input_series:
      - {series: 'belay_trash_last_unpermitted_timestamp_seconds{job="belay",pod="a"}', values: 0x9 600x10 stale}
      - {series: 'belay_trash_last_unpermitted_timestamp_seconds{job="belay",pod="b"}', values: _x23 0 600x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: count_over_time(ALERTS[80m])
        eval_time: 80m
        exp_samples: [{labels: '{alertname="BelayDataTrashed",alertstate="firing",job="belay",severity="critical"}', value: 60}]
      - {expr: ALERTS, eval_time: 70m, exp_samples: []}

  - name: such data raises another a day before it expires, and a restore ends that
    interval: 1m
    input_series:
      - {series: 'belay_trash_next_unpermitted_expiry_timestamp_seconds{job="belay",pod="a"}', values: 87600x30 0x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 19m, exp_samples: []}
      - expr: ALERTS
        eval_time: 21m
        exp_samples: [{labels: 'ALERTS{alertname="BelayTrashExpiring",alertstate="firing",job="belay",severity="critical"}', value: 1}]
      - {expr: ALERTS, eval_time: 36m, exp_samples: []}

  - name: expiry is stuck after an hour
    interval: 1m
    input_series:
      - {series: 'belay_trash_stuck_volumes{job="belay",pod="a"}', values: 1x65 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 59m, exp_samples: []}
      - expr: ALERTS
        eval_time: 60m
        exp_samples: [{labels: 'ALERTS{alertname="BelayTrashExpiryStuck",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 66m, exp_samples: []}

  - name: volumes that only the admission policy keeps raise an alert after 10 minutes
    interval: 1m
    input_series:
      - {series: 'belay_trash_held_volumes{job="belay",pod="a"}', values: 40x15 0x5}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS
        eval_time: 10m
        exp_samples: [{labels: 'ALERTS{alertname="BelayVolumesHeld",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 16m, exp_samples: []}

  - name: backups that stop are stale after two intervals, across a restart, and those that go on or are off are not
    interval: 1m
    input_series:
      - {series: 'belay_journal_backup_interval_seconds{job="belay",pod="a"}', values: 600x10 stale}
      - {series: 'belay_journal_backup_age_seconds{job="belay",pod="a"}', values: 0+60x10 stale}
      - {series: 'belay_journal_backup_interval_seconds{job="belay",pod="b"}', values: _x11 600x40}
      - {series: 'belay_journal_backup_age_seconds{job="belay",pod="b"}', values: _x11 660+60x29 0+60x10}
      - {series: 'belay_journal_backup_last_success_timestamp_seconds{job="belay",pod="b"}', values: _x11 1x40}
      - {series: 'belay_journal_backup_interval_seconds{job="belay",cluster="well"}', values: 3600x50}
      - {series: 'belay_journal_backup_age_seconds{job="belay",cluster="well"}', values: 600+60x50}
      - {series: 'belay_journal_backup_last_success_timestamp_seconds{job="belay",cluster="well"}', values: 1x50}
      - {series: 'belay_journal_backup_interval_seconds{job="belay",cluster="off"}', values: 0x50}
      - {series: 'belay_journal_backup_age_seconds{job="belay",cluster="off"}', values: 0+60x50}
      - {series: 'belay_journal_backup_last_success_timestamp_seconds{job="belay",cluster="off"}', values: 0x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 35m, exp_samples: []}
      - expr: ALERTS
        eval_time: 36m
        exp_samples: [{labels: 'ALERTS{alertname="BelayBackupStale",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 42m, exp_samples: []}

  - name: a first backup that never succeeds does not wait for two intervals
    interval: 1m
    input_series:
      - {series: 'belay_journal_backup_interval_seconds{job="belay"}', values: 86400x20}
      - {series: 'belay_journal_backup_age_seconds{job="belay"}', values: 0+60x20}
      - {series: 'belay_journal_backup_last_success_timestamp_seconds{job="belay"}', values: 0x20}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 15m
        exp_samples: [{labels: 'ALERTS{alertname="BelayBackupStale",alertstate="firing",job="belay",severity="warning"}', value: 1}]

  - name: a lost journal alerts until it is restored
    interval: 1m
    input_series:
      - {series: 'belay_journal_awaits_restore{job="belay"}', values: 1x9 0x5}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 5m
        exp_samples: [{labels: 'ALERTS{alertname="BelayJournalNotRestored",alertstate="firing",job="belay",severity="warning"}', value: 1}]
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}

  - name: a missing hold matters only where the trash is on
    interval: 1m
    input_series:
      - {series: 'belay_trash_enabled{job="belay"}', values: 1x15}
      - {series: 'belay_trash_hold_in_force{job="belay"}', values: 0x10 1x4}
      - {series: 'belay_trash_enabled{job="belay",cluster="off"}', values: 0x15}
      - {series: 'belay_trash_hold_in_force{job="belay",cluster="off"}', values: 0x15}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS
        eval_time: 5m
        exp_samples: [{labels: 'ALERTS{alertname="BelayTrashNotInForce",alertstate="firing",job="belay",severity="critical"}', value: 1}]
      - {expr: ALERTS, eval_time: 11m, exp_samples: []}

  - name: every state that was wrong when the agent went stays so, until the agent is back and says otherwise
    interval: 1m
    input_series:
      - {series: 'up{job="belay"}', values: 1x70 stale _x128 1x30}
      - {series: 'belay_trash_enabled{job="belay"}', values: 1x70 stale _x128 1x30}
      - {series: 'belay_releases{job="belay",state="failed"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_releases{job="belay",state="degraded"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_releases{job="belay",state="held"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_teardown_blockers{job="belay"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_policy_write_failed{job="belay"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_journal_healthy{job="belay"}', values: 0x70 stale _x128 1x30}
      - {series: 'belay_engine_unreadable{job="belay",engine="fleet"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_trash_last_unpermitted_timestamp_seconds{job="belay"}', values: 3000x70 stale _x128 0x30}
      - {series: 'belay_trash_next_unpermitted_expiry_timestamp_seconds{job="belay"}', values: 80000x70 stale _x128 0x30}
      - {series: 'belay_trash_stuck_volumes{job="belay"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_trash_held_volumes{job="belay"}', values: 1x70 stale _x128 0x30}
      - {series: 'belay_trash_hold_in_force{job="belay"}', values: 0x70 stale _x128 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 199m
        exp_samples:
          - {labels: '{alertname="BelayGuardNotInForce"}', value: 1}
          - {labels: '{alertname="BelayReleaseStuck"}', value: 1}
          - {labels: '{alertname="BelayReleaseDegraded"}', value: 1}
          - {labels: '{alertname="BelayEngineHeld"}', value: 1}
          - {labels: '{alertname="BelayTeardownBlocked"}', value: 1}
          - {labels: '{alertname="BelayPolicyIncomplete"}', value: 1}
          - {labels: '{alertname="BelayJournalFailing"}', value: 1}
          - {labels: '{alertname="BelayAdapterBlind"}', value: 1}
          - {labels: '{alertname="BelayDataTrashed"}', value: 1}
          - {labels: '{alertname="BelayTrashExpiring"}', value: 1}
          - {labels: '{alertname="BelayTrashExpiryStuck"}', value: 1}
          - {labels: '{alertname="BelayVolumesHeld"}', value: 1}
          - {labels: '{alertname="BelayTrashNotInForce"}', value: 1}
      - {expr: ALERTS, eval_time: 201m, exp_samples: []}

  - name: a Prometheus that has never seen an agent says so, until it does
    interval: 1m
    input_series:
      - {series: 'up{job="belay"}', values: _x20 1x20}
      - {series: 'belay_ready{job="belay"}', values: _x20 1x20}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 19m
        exp_samples: [{labels: 'ALERTS{alertname="BelayGuardNotInForce",alertstate="firing",severity="critical"}', value: 1}]
      - {expr: ALERTS, eval_time: 21m, exp_samples: []}
