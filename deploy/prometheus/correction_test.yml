# The alerts about corrections, which take days.
# Each check lists all that fires, so every series that it leaves out is a case that must not.
rule_files: [alerts.yml]
evaluation_interval: 1h
tests:
  - name: a correction that stands short of the bias
    interval: 1h
    input_series:
      - {series: 'milkwatch_bias{instrument="at its limit", role="active"}', values: 0.2x30}
      - {series: 'milkwatch_correction{instrument="at its limit", role="active"}', values: -0.1x30}
      - {series: 'milkwatch_sep{instrument="at its limit", role="active"}', values: 0.05x30}
      - {series: 'milkwatch_bias{instrument="enough", role="active"}', values: 0.12x30}
      - {series: 'milkwatch_correction{instrument="enough", role="active"}', values: -0.1x30}
      - {series: 'milkwatch_sep{instrument="enough", role="active"}', values: 0.05x30}
      - {series: 'milkwatch_bias{instrument="moving", role="active"}', values: 0.3x30}
      - {series: 'milkwatch_correction{instrument="moving", role="active"}', values: -0.05x12 -0.1x17}
      - {series: 'milkwatch_sep{instrument="moving", role="active"}', values: 0.05x30}
      - {series: 'milkwatch_bias{instrument="uncorrected", role="active"}', values: 0.2x30}
      - {series: 'milkwatch_correction{instrument="uncorrected", role="active"}', values: 0x30}
      - {series: 'milkwatch_sep{instrument="uncorrected", role="active"}', values: 0.05x30}
      - {series: 'milkwatch_bias{instrument="cleaning", role="active"}', values: 0.2x30}
      - {series: 'milkwatch_correction{instrument="cleaning", role="active"}', values: -0.1x30}
      - {series: 'milkwatch_sep{instrument="cleaning", role="active"}', values: 0.05x30}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchCorrectionStuck", alertstate="firing"})
        eval_time: 23h
        exp_samples: []
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchCorrectionStuck", alertstate="firing"})
        eval_time: 25h
        exp_samples: [{labels: '{instrument="at its limit"}', value: 1}]

  - name: a correction with no new lab result for a week
    interval: 1h
    input_series:
      - {series: 'milkwatch_bias{instrument="forgotten", role="active"}', values: 0.1x170}
      - {series: 'milkwatch_correction{instrument="forgotten", role="active"}', values: -0.1x170}
      - {series: 'milkwatch_bias{instrument="checked", role="active"}', values: 0.1x100 0.11x69}
      - {series: 'milkwatch_correction{instrument="checked", role="active"}', values: -0.1x170}
      - {series: 'milkwatch_bias{instrument="uncorrected", role="active"}', values: 0.1x170}
      - {series: 'milkwatch_correction{instrument="uncorrected", role="active"}', values: 0x170}
      - {series: 'milkwatch_bias{instrument="idle", role="active"}', values: 0.1x170}
      - {series: 'milkwatch_correction{instrument="idle", role="active"}', values: -0.1x170}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x170}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchCorrectionStale", alertstate="firing"})
        eval_time: 167h
        exp_samples: []
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchCorrectionStale", alertstate="firing"})
        eval_time: 169h
        exp_samples: [{labels: '{instrument="forgotten"}', value: 1}]
