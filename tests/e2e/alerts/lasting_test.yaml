# Cases that span days, and so are evaluated less often.
rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 4m
tests:
  - name: an agent whose target has gone is one unbroken alert for three days, while another cluster is well
    interval: 4m
    input_series:
      - {series: 'up{job="belay",cluster="gone"}', values: 1x4 stale _x1084 1x10}
      - {series: 'up{job="belay",cluster="well"}', values: 1x1100}
      - {series: 'belay_ready{job="belay",cluster="well"}', values: 1x1100}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2d23h59m])
        eval_time: 3d32m
        exp_samples:
          - {labels: '{alertname="BelayGuardNotInForce",alertstate="firing",cluster="gone",job="belay",severity="critical"}', value: 1080}
      - {expr: ALERTS, eval_time: 3d48m, exp_samples: []}

  - name: so is the only agent
    interval: 4m
    input_series:
      - {series: 'up{job="belay"}', values: 1x4 stale}
      - {series: 'belay_ready{job="belay"}', values: 1x4 stale}
    alert_rule_test:
      - alertname: BelayGuardNotInForce
        eval_time: 3d
        exp_alerts:
          - exp_labels: {job: belay, severity: critical}
            exp_annotations:
              summary: The agent is down, or a layer of the guard is not in force.
              runbook_url: https://belay.dev/docs/runbooks.md#belayguardnotinforce
              runbook: https://belay.dev/docs/runbooks.md#belayguardnotinforce
