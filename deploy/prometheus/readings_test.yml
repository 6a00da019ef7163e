# The alerts about readings and the line's state.
# Each check lists all that fires, so every series that it leaves out is a case that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: spectra at QoS 0
    interval: 1m
    input_series:
      - {series: 'milkwatch_qos0_readings_total{instance="rose", instrument="line1"}', values: 2 3x70}
      - {series: 'milkwatch_qos0_readings_total{instance="restarted", instrument="line1"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_qos0_readings_total{instance="long ago", instrument="line1"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_qos0_readings_total{instance="well", instrument="line1"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
      - {series: 'milkwatch_qos0_readings_total{instance="cleaning", instrument="line1"}', values: 0 1x70}
      - {series: 'milkwatch_mode{instance="cleaning", instrument="line1", mode="cleaning"}', values: 1x70}
      - {series: 'milkwatch_qos0_readings_total{instance="idle", instrument="line1"}', values: 0 1x70}
      - {series: 'milkwatch_mode{instance="idle", instrument="line1", mode="idle"}', values: 1x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchQos0", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchQos0", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: a gap in seq
    interval: 1m
    input_series:
      - {series: 'milkwatch_missed_readings_total{instance="rose", instrument="line1"}', values: 2 3x70}
      - {series: 'milkwatch_missed_readings_total{instance="restarted", instrument="line1"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_missed_readings_total{instance="long ago", instrument="line1"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_missed_readings_total{instance="well", instrument="line1"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
      - {series: 'milkwatch_missed_readings_total{instance="cleaning", instrument="line1"}', values: 0 1x70}
      - {series: 'milkwatch_mode{instance="cleaning", instrument="line1", mode="cleaning"}', values: 1x70}
      - {series: 'milkwatch_missed_readings_total{instance="idle", instrument="line1"}', values: 0 1x70}
      - {series: 'milkwatch_mode{instance="idle", instrument="line1", mode="idle"}', values: 1x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchReadingsMissed", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchReadingsMissed", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: an unreadable state message
    interval: 1m
    input_series:
      - {series: 'milkwatch_unreadable_states_total{instance="rose", instrument="line1"}', values: 2 3x70}
      - {series: 'milkwatch_unreadable_states_total{instance="restarted", instrument="line1"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_unreadable_states_total{instance="long ago", instrument="line1"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_unreadable_states_total{instance="well", instrument="line1"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchStateUnreadable", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchStateUnreadable", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: the alarm gaps, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="gaps"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="gaps"}', values: 0x0 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="gaps"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="gaps"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchGaps", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm silent, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="silent"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="silent"}', values: 0x1 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="silent"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="silent"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchSilent", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm unusable, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="unusable"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="unusable"}', values: 0x0 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="unusable"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="unusable"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchUnusable", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm frozen, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="frozen"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="frozen"}', values: 0x0 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="frozen"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="frozen"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchFrozen", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm outliers, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="outliers"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="outliers"}', values: 0x4 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="outliers"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="outliers"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchOutliers", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm specification, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="specification", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="specification", target="fat"}', values: 0x0 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="specification", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="specification", target="fat"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchOutOfSpecification", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm bias, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="bias", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="bias", target="fat"}', values: 0x4 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="bias", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="bias", target="fat"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchBias", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: the alarm scatter, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="faulty", alarm="scatter", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="brief", alarm="scatter", target="fat"}', values: 0x4 1 0}
      - {series: 'milkwatch_alarm{instrument="cleaning", alarm="scatter", target="fat"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="idle", alarm="scatter", target="fat"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="faulty", mode="cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="idle", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchScatter", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: drift either way, in production only
    interval: 1m
    input_series:
      - {series: 'milkwatch_drift{instrument="faulty", disturbance="shift"}', values: -5x20}
      - {series: 'milkwatch_drift{instrument="sound", disturbance="shift"}', values: 3x20}
      - {series: 'milkwatch_drift{instrument="brief", disturbance="shift"}', values: 0x10 5x10}
      - {series: 'milkwatch_drift{instrument="cleaning", disturbance="shift"}', values: 5x20}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchDrift", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instrument="faulty"}', value: 1}]

  - name: uncertain readings with no good one among them
    interval: 1m
    input_series:
      - {series: 'milkwatch_readings_total{instrument="doubtful", quality="uncertain"}', values: 0+5x20}
      - {series: 'milkwatch_readings_total{instrument="doubtful", quality="good"}', values: 7x20}
      - {series: 'milkwatch_readings_total{instrument="mixed", quality="uncertain"}', values: 0+5x20}
      - {series: 'milkwatch_readings_total{instrument="mixed", quality="good"}', values: 0+1x20}
      - {series: 'milkwatch_readings_total{instrument="settled", quality="uncertain"}', values: 0 4x20}
      - {series: 'milkwatch_readings_total{instrument="settled", quality="good"}', values: 0x3 1+5x17}
      - {series: 'milkwatch_readings_total{instrument="silent", quality="uncertain"}', values: 3x20}
      - {series: 'milkwatch_readings_total{instrument="silent", quality="good"}', values: 7x20}
      - {series: 'milkwatch_readings_total{instrument="cleaning", quality="uncertain"}', values: 0+5x20}
      - {series: 'milkwatch_readings_total{instrument="cleaning", quality="good"}', values: 7x20}
      - {series: 'milkwatch_mode{instrument="cleaning", mode="cleaning"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchNoGoodReadings", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchNoGoodReadings", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{instrument="doubtful"}', value: 1}]

  - name: cleaning for too long
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="stuck", alarm="long_cleaning"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="stuck", mode="cleaning"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="usual", alarm="long_cleaning"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="usual", mode="cleaning"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchLongCleaning", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instrument="stuck"}', value: 1}]

  - name: idle for too long
    interval: 1m
    input_series:
      - {series: 'milkwatch_alarm{instrument="stuck", alarm="long_idle"}', values: 1x9}
      - {series: 'milkwatch_mode{instrument="stuck", mode="idle"}', values: 1x9}
      - {series: 'milkwatch_alarm{instrument="usual", alarm="long_idle"}', values: 0x9}
      - {series: 'milkwatch_mode{instrument="usual", mode="idle"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instrument) (ALERTS{alertname="MilkwatchLongIdle", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instrument="stuck"}', value: 1}]
