# Each alert drops the pod's labels, so that a restart does not turn one incident into two.
# An agent that has gone reports nothing, which is not good news: the clauses on ALERTS keep an alert firing until the
# agent is back to say that its cause has ended.
# The chart puts monitoring.runbookURL in place of the runbooks' address.
groups:
  - name: belay
    rules:
      # The window outlasts the longest pause between an engine's retries, Fleet's 30 minutes.
      - alert: BelayUninstallRefused
        expr: sum by (cluster, job) (increase(belay_guard_verdicts_total{verdict=~"refused|audited"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something tried to remove a release or its data, and nobody had permitted that.
          runbook_url: &belayuninstallrefused https://belay.dev/docs/runbooks.md#belayuninstallrefused
          runbook: *belayuninstallrefused
      # The window bridges an engine's retries, during which a failed release is pending.
      - alert: BelayReleaseStuck
        expr: >-
          max by (cluster, job) (max_over_time(
          belay_releases{state=~"failed|locked|stuck-uninstalling|history-lost|corrupt|several-deployed"}[10m])) > 0
          or max by (cluster, job) (belay_release_stuck_seconds{state=~"pending|removing"}) > 3600
          or max by (cluster, job) (ALERTS{alertname="BelayReleaseStuck",alertstate="firing"})
          unless on (cluster, job) belay_releases
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A release has failed or cannot be upgraded.
          runbook_url: &belayreleasestuck https://belay.dev/docs/runbooks.md#belayreleasestuck
          runbook: *belayreleasestuck
      - alert: BelayReleaseDegraded
        expr: >-
          sum by (cluster, job) (belay_releases{state="degraded"}) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayReleaseDegraded",alertstate="firing"})
          unless on (cluster, job) belay_releases
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A deployed release lacks some of its objects.
          runbook_url: &belayreleasedegraded https://belay.dev/docs/runbooks.md#belayreleasedegraded
          runbook: *belayreleasedegraded
      - alert: BelayEngineHeld
        expr: >-
          sum by (cluster, job) (belay_releases{state="held"}) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayEngineHeld",alertstate="firing"})
          unless on (cluster, job) belay_releases
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: belay refuses what an engine is trying to do, and the engine cannot go on.
          runbook_url: &belayengineheld https://belay.dev/docs/runbooks.md#belayengineheld
          runbook: *belayengineheld
      - alert: BelayTeardownBlocked
        expr: >-
          max by (cluster, job) (max_over_time(belay_teardown_blockers[10m])) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayTeardownBlocked",alertstate="firing"})
          unless on (cluster, job) belay_teardown_blockers
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A requested delete has stopped at a hook or an object.
          runbook_url: &belayteardownblocked https://belay.dev/docs/runbooks.md#belayteardownblocked
          runbook: *belayteardownblocked
      # A target that has gone leaves no `up`, so the alert's own past stands in for it. The last clause is for a
      # Prometheus that has no memory of any agent.
      - alert: BelayGuardNotInForce
        expr: >-
          min by (cluster, job) (belay_guard_in_force) == 0 unless max by (cluster, job) (belay_audit_mode) == 1
          or max by (cluster, job) (
            max_over_time(up{job=~"belay.*"}[1d])
            or max_over_time(ALERTS{alertname="BelayGuardNotInForce",job=~"belay.*"}[1d])
          ) unless on (cluster, job) up{job=~"belay.*"} == 1
          or absent({__name__=~"belay_.+"})
          unless on () max_over_time(up{job=~"belay.*"}[1d])
          unless on () ALERTS{alertname=~"Belay.+",job=~"belay.*"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent is down, or a layer of the guard is not in force.
          runbook_url: &belayguardnotinforce https://belay.dev/docs/runbooks.md#belayguardnotinforce
          runbook: *belayguardnotinforce
      - alert: BelayWebhookAbandoned
        expr: sum by (cluster, job) (increase(belay_webhook_abandoned_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The API server gave up on the webhook, and only the admission policy judged those requests.
          runbook_url: &belaywebhookabandoned https://belay.dev/docs/runbooks.md#belaywebhookabandoned
          runbook: *belaywebhookabandoned
      - alert: BelayPolicyIncomplete
        expr: >-
          max by (cluster, job) (belay_policy_entries_left_out) > 0 or max by (cluster, job) (belay_policy_write_failed) == 1
          or max by (cluster, job) (ALERTS{alertname="BelayPolicyIncomplete",alertstate="firing"})
          unless on (cluster, job) belay_policy_write_failed
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The admission policy has not been told all that it should guard.
          runbook_url: &belaypolicyincomplete https://belay.dev/docs/runbooks.md#belaypolicyincomplete
          runbook: *belaypolicyincomplete
      - alert: BelayJournalFailing
        expr: >-
          min by (cluster, job) (belay_journal_healthy) == 0 or max by (cluster, job) (belay_journal_lag_seconds) > 60
          or max by (cluster, job) (ALERTS{alertname="BelayJournalFailing",alertstate="firing"})
          unless on (cluster, job) belay_journal_healthy
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The journal cannot be written, or is behind Helm's records.
          runbook_url: &belayjournalfailing https://belay.dev/docs/runbooks.md#belayjournalfailing
          runbook: *belayjournalfailing
      # The interval is 0 with backups off. The age outlasts a restart, and with no backup counts from the journal's start.
      - alert: BelayBackupStale
        expr: >-
          (max by (cluster, job) (belay_journal_backup_age_seconds)
          > 2 * max by (cluster, job) (belay_journal_backup_interval_seconds)
          or max by (cluster, job) (belay_journal_backup_last_success_timestamp_seconds) == 0)
          and max by (cluster, job) (belay_journal_backup_interval_seconds) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayBackupStale",alertstate="firing"})
          unless on (cluster, job) belay_journal_backup_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The journal has missed two backups, or has never had one.
          runbook_url: &belaybackupstale https://belay.dev/docs/runbooks.md#belaybackupstale
          runbook: *belaybackupstale
      - alert: BelayJournalNotRestored
        expr: >-
          max by (cluster, job) (belay_journal_awaits_restore) == 1
          or max by (cluster, job) (ALERTS{alertname="BelayJournalNotRestored",alertstate="firing"})
          unless on (cluster, job) belay_journal_awaits_restore
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The journal was lost, and its backup has not been restored.
          runbook_url: &belayjournalnotrestored https://belay.dev/docs/runbooks.md#belayjournalnotrestored
          runbook: *belayjournalnotrestored
      - alert: BelayAdapterBlind
        expr: >-
          max by (cluster, job, engine) (belay_engine_unreadable) == 1
          or max by (cluster, job, engine) (ALERTS{alertname="BelayAdapterBlind",alertstate="firing"})
          unless on (cluster, job) belay_engine_unreadable
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: belay cannot read what an engine wants, so it holds that engine's releases.
          runbook_url: &belayadapterblind https://belay.dev/docs/runbooks.md#belayadapterblind
          runbook: *belayadapterblind
      # The window bridges a restart, here and in the next. A timestamp of 0 stands for none.
      - alert: BelayDataTrashed
        expr: >-
          time() - (max by (cluster, job) (max_over_time(belay_trash_last_unpermitted_timestamp_seconds[5m])) > 0) < 3600
          or max by (cluster, job) (ALERTS{alertname="BelayDataTrashed",alertstate="firing"})
          unless on (cluster, job) belay_trash_last_unpermitted_timestamp_seconds
        labels: {severity: critical}
        annotations:
          summary: A volume lost its claim, and nobody had permitted that. Its data is in the trash.
          runbook_url: &belaydatatrashed https://belay.dev/docs/runbooks.md#belaydatatrashed
          runbook: *belaydatatrashed
      - alert: BelayTrashExpiring
        expr: >-
          (max by (cluster, job) (max_over_time(belay_trash_next_unpermitted_expiry_timestamp_seconds[5m])) > 0)
          - time() < 86400
          or max by (cluster, job) (ALERTS{alertname="BelayTrashExpiring",alertstate="firing"})
          unless on (cluster, job) belay_trash_next_unpermitted_expiry_timestamp_seconds
        labels: {severity: critical}
        annotations:
          summary: Data that entered the trash without a permit will be erased within a day.
          runbook_url: &belaytrashexpiring https://belay.dev/docs/runbooks.md#belaytrashexpiring
          runbook: *belaytrashexpiring
      # Every expiry counts for a moment.
      - alert: BelayTrashExpiryStuck
        expr: >-
          max by (cluster, job) (belay_trash_stuck_volumes) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayTrashExpiryStuck",alertstate="firing"})
          unless on (cluster, job) belay_trash_stuck_volumes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A volume in the trash is past its time or cannot expire, or was freed and has not been erased.
          runbook_url: &belaytrashexpirystuck https://belay.dev/docs/runbooks.md#belaytrashexpirystuck
          runbook: *belaytrashexpirystuck
      # Every loss counts for a moment, until the agent has taken the volume over.
      - alert: BelayVolumesHeld
        expr: >-
          max by (cluster, job) (belay_trash_held_volumes) > 0
          or max by (cluster, job) (ALERTS{alertname="BelayVolumesHeld",alertstate="firing"})
          unless on (cluster, job) belay_trash_held_volumes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only the admission policy keeps some volumes, which slows the binding of every claim in the cluster.
          runbook_url: &belayvolumesheld https://belay.dev/docs/runbooks.md#belayvolumesheld
          runbook: *belayvolumesheld
      - alert: BelayTrashNotInForce
        expr: >-
          min by (cluster, job) (belay_trash_hold_in_force) == 0 and max by (cluster, job) (belay_trash_enabled) == 1
          or max by (cluster, job) (ALERTS{alertname="BelayTrashNotInForce",alertstate="firing"})
          unless on (cluster, job) belay_trash_hold_in_force
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The trash's hold is not in force, so a volume that loses its claim may be erased at once.
          runbook_url: &belaytrashnotinforce https://belay.dev/docs/runbooks.md#belaytrashnotinforce
          runbook: *belaytrashnotinforce
