# Each alert drops the pod's labels, so that a restart does not turn one incident into two.
groups:
  - name: belay
    rules:
      # The window outlasts the longest pause between an engine's retries, Fleet's 30 minutes.
      - alert: BelayUninstallRefused
        expr: sum by (cluster, job) (increase(belay_guard_verdicts_total{verdict=~"refused|audited"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something tried to remove a release or its data, and nobody had permitted that.
          runbook: docs/runbooks.md#belayuninstallrefused
      # The window bridges an engine's retries, during which a failed release is pending.
      - alert: BelayReleaseStuck
        expr: >-
          max by (cluster, job) (max_over_time(
          belay_releases{state=~"failed|locked|stuck-uninstalling|history-lost|corrupt|several-deployed"}[10m])) > 0
          or max by (cluster, job) (belay_release_stuck_seconds{state=~"pending|removing"}) > 3600
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A release has failed or cannot be upgraded.
          runbook: docs/runbooks.md#belayreleasestuck
      - alert: BelayReleaseDegraded
        expr: sum by (cluster, job) (belay_releases{state="degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A deployed release lacks some of its objects.
          runbook: docs/runbooks.md#belayreleasedegraded
      - alert: BelayEngineHeld
        expr: sum by (cluster, job) (belay_releases{state="held"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: belay refuses what an engine is trying to do, and the engine cannot go on.
          runbook: docs/runbooks.md#belayengineheld
      - alert: BelayTeardownBlocked
        expr: max by (cluster, job) (max_over_time(belay_teardown_blockers[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A requested delete has stopped at a hook or an object.
          runbook: docs/runbooks.md#belayteardownblocked
      - alert: BelayGuardNotInForce
        expr: >-
          min by (cluster, job) (belay_guard_in_force) == 0 unless max by (cluster, job) (belay_audit_mode) == 1
          or max by (cluster, job) (max_over_time(up{job=~"belay.*"}[1d])) unless max by (cluster, job) (up) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent is down, or a layer of the guard is not in force.
          runbook: docs/runbooks.md#belayguardnotinforce
      - alert: BelayWebhookAbandoned
        expr: sum by (cluster, job) (increase(belay_webhook_abandoned_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The API server gave up on the webhook, and only the admission policy judged those requests.
          runbook: docs/runbooks.md#belaywebhookabandoned
      - alert: BelayPolicyIncomplete
        expr: >-
          max by (cluster, job) (belay_policy_entries_left_out) > 0 or max by (cluster, job) (belay_policy_write_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The admission policy has not been told all that it should guard.
          runbook: docs/runbooks.md#belaypolicyincomplete
      - alert: BelayJournalFailing
        expr: >-
          min by (cluster, job) (belay_journal_healthy) == 0 or max by (cluster, job) (belay_journal_lag_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The journal cannot be written, or is behind Helm's records.
          runbook: docs/runbooks.md#belayjournalfailing
      - alert: BelayAdapterBlind
        expr: max by (cluster, job, engine) (belay_engine_unreadable) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: belay cannot read what an engine wants, so it holds that engine's releases.
          runbook: docs/runbooks.md#belayadapterblind
      # The window bridges a restart, here and in the next. A timestamp of 0 stands for none.
      - alert: BelayDataTrashed
        expr: >-
          time() - (max by (cluster, job) (max_over_time(belay_trash_last_unpermitted_timestamp_seconds[5m])) > 0) < 3600
        labels: {severity: critical}
        annotations:
          summary: A volume lost its claim, and nobody had permitted that. Its data is in the trash.
          runbook: docs/runbooks.md#belaydatatrashed
      - alert: BelayTrashExpiring
        expr: >-
          (max by (cluster, job) (max_over_time(belay_trash_next_unpermitted_expiry_timestamp_seconds[5m])) > 0)
          - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: Data that entered the trash without a permit will be erased within a day.
          runbook: docs/runbooks.md#belaytrashexpiring
      # Every expiry counts for a moment.
      - alert: BelayTrashExpiryStuck
        expr: max by (cluster, job) (belay_trash_stuck_volumes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A volume in the trash is past its time or cannot expire, or was freed and has not been erased.
          runbook: docs/runbooks.md#belaytrashexpirystuck
      # Every loss counts for a moment, until the agent has taken the volume over.
      - alert: BelayVolumesHeld
        expr: max by (cluster, job) (belay_trash_held_volumes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only the admission policy keeps some volumes, which slows the binding of every claim in the cluster.
          runbook: docs/runbooks.md#belayvolumesheld
      - alert: BelayTrashNotInForce
        expr: min by (cluster, job) (belay_trash_hold_in_force) == 0 and max by (cluster, job) (belay_trash_enabled) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The trash's hold is not in force, so a volume that loses its claim may be erased at once.
          runbook: docs/runbooks.md#belaytrashnotinforce
