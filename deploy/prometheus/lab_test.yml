# The alerts about lab results.
# Each check lists all that fires, so every series that it leaves out is a case that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: lab results that were not used
    interval: 1m
    input_series:
      - {series: 'milkwatch_references_total{instance="rose", instrument="line1", outcome="unmatched"}', values: 2 3x70}
      - {series: 'milkwatch_references_total{instance="restarted", instrument="line1", outcome="unmatched"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_references_total{instance="long ago", instrument="line1", outcome="unmatched"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_references_total{instance="well", instrument="line1", outcome="unmatched"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
      - {series: 'milkwatch_references_total{instance="ambiguous", instrument="line1", outcome="ambiguous"}', values: 0 1x70}
      - {series: 'milkwatch_references_total{instance="malformed", instrument="line1", outcome="malformed"}', values: 0 1x70}
      - {series: 'milkwatch_references_total{instance="matched", instrument="line1", outcome="matched"}', values: 0 1x70}
      - {series: 'milkwatch_references_total{instance="corrected", instrument="line1", outcome="corrected"}', values: 0 1x70}
      - {series: 'milkwatch_references_total{instance="repeated", instrument="line1", outcome="repeated"}', values: 0 1x70}
      - {series: 'milkwatch_references_total{instance="flagged", instrument="line1", outcome="flagged"}', values: 0 1x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchLabResultRefused", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
          - {labels: '{instance="ambiguous"}', value: 1}
          - {labels: '{instance="malformed"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchLabResultRefused", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: each rule of the control chart, for the active model in production
    interval: 1m
    input_series:
      - {series: 'milkwatch_chart_rule{instrument="line1", role="active", rule="beyond_action"}', values: 1x20}
      - {series: 'milkwatch_chart_rule{instrument="line2", role="active", rule="two_of_three"}', values: 1x20}
      - {series: 'milkwatch_chart_rule{instrument="line3", role="active", rule="nine_on_one_side"}', values: 1x20}
      - {series: 'milkwatch_chart_rule{instrument="put right", role="active", rule="beyond_action"}', values: 1x5 0x15}
      - {series: 'milkwatch_chart_rule{instrument="candidate", role="shadow", rule="beyond_action"}', values: 1x20}
      - {series: 'milkwatch_chart_rule{instrument="cleaning", role="active", rule="beyond_action"}', values: 1x20}
      - {series: 'milkwatch_chart_rule{instrument="idle", role="active", rule="beyond_action"}', values: 1x20}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x20}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchControlChart", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{instrument="line1"}', value: 1}
          - {labels: '{instrument="line2"}', value: 1}
          - {labels: '{instrument="line3"}', value: 1}

  - name: a summary names the place
    interval: 1m
    input_series:
      - series: milkwatch_chart_rule{instrument="line1", product="whole", target="fat", role="active", rule="two_of_three"}
        values: 1x20
    alert_rule_test:
      - alertname: MilkwatchControlChart
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instrument: line1, product: whole, target: fat, role: active, rule: two_of_three}
            exp_annotations:
              summary: On line1 (whole), the lab chart of fat breaks the rule two_of_three.
              runbook: docs/runbooks.md#milkwatchcontrolchart
