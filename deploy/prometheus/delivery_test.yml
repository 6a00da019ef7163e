# The alerts about the daemon and delivery.
# Each check lists all that fires, so every series that it leaves out is a case that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a daemon that does not answer
    interval: 1m
    input_series:
      - {series: 'up{instance="faulty", job="milkwatch"}', values: 0x9}
      - {series: 'up{instance="brief", job="milkwatch"}', values: 1x0 0 1x9}
      - {series: 'up{instance="well", job="milkwatch"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: no daemon is scraped at all
    interval: 1m
    input_series:
      - {series: 'up{instance="other", job="node"}', values: 1x9}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="MilkwatchDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{job="milkwatch"}', value: 1}]

  - name: restarts in a row, but not one
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{instance="looping", job="milkwatch"}', values: 0+60x9}
      - {series: 'process_start_time_seconds{instance="once", job="milkwatch"}', values: 0 60x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchRestarting", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="looping"}', value: 1}]

  - name: a broker that stays away
    interval: 1m
    input_series:
      - {series: 'milkwatch_broker_connected{instance="faulty"}', values: 0x9}
      - {series: 'milkwatch_broker_connected{instance="brief"}', values: 1x0 0 1x9}
      - {series: 'milkwatch_broker_connected{instance="well"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchBrokerAway", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a store that cannot be written
    interval: 1m
    input_series:
      - {series: 'milkwatch_store_failing{instance="faulty"}', values: 1x9}
      - {series: 'milkwatch_store_failing{instance="brief"}', values: 0x0 1 0x9}
      - {series: 'milkwatch_store_failing{instance="well"}', values: 0x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchStoreFailing", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'milkwatch_disk_full_total{instance="faulty"}', values: 0 1x9}
      - {series: 'milkwatch_disk_full_total{instance="well"}', values: 0x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchDiskFull", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a damaged store, until it is moved away
    interval: 1m
    input_series:
      - {series: 'milkwatch_damaged_stores{instance="faulty"}', values: 1x9}
      - {series: 'milkwatch_damaged_stores{instance="seen to"}', values: 1x2 0x6}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchStoreDamaged", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: an outbox that stays full
    interval: 1m
    input_series:
      - {series: 'milkwatch_outbox_messages{instance="faulty"}', values: 500x9}
      - {series: 'milkwatch_outbox_messages{instance="brief"}', values: 3x4 500 3x9}
      - {series: 'milkwatch_outbox_messages{instance="well"}', values: 3x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchOutboxGrowing", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a refused subscription
    interval: 1m
    input_series:
      - {series: 'milkwatch_refused_subscriptions{instance="faulty"}', values: 2x9}
      - {series: 'milkwatch_refused_subscriptions{instance="brief"}', values: 0x0 2 0x9}
      - {series: 'milkwatch_refused_subscriptions{instance="well"}', values: 0x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchSubscriptionRefused", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a refused reload
    interval: 1m
    input_series:
      - {series: 'milkwatch_reload_refused{instance="faulty"}', values: 1x9}
      - {series: 'milkwatch_reload_refused{instance="brief"}', values: 0x0 1 0x9}
      - {series: 'milkwatch_reload_refused{instance="well"}', values: 0x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchReloadRefused", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a Sparkplug node that stays offline
    interval: 1m
    input_series:
      - {series: 'milkwatch_sparkplug_online{instance="faulty"}', values: 0x9}
      - {series: 'milkwatch_sparkplug_online{instance="brief"}', values: 1x4 0 1x9}
      - {series: 'milkwatch_sparkplug_online{instance="well"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchSparkplugOffline", alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{instance="faulty"}', value: 1}]

  - name: a refused result
    interval: 1m
    input_series:
      - {series: 'milkwatch_refused_publishes_total{instance="rose"}', values: 2 3x70}
      - {series: 'milkwatch_refused_publishes_total{instance="restarted"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_refused_publishes_total{instance="long ago"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_refused_publishes_total{instance="well"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchPublishRefused", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchPublishRefused", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: a lost session, even if found before the first scrape
    interval: 1m
    input_series:
      - {series: 'milkwatch_lost_sessions_total{instance="rose"}', values: 2 3x70}
      - {series: 'milkwatch_lost_sessions_total{instance="restarted"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_lost_sessions_total{instance="long ago"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_lost_sessions_total{instance="well"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchSessionLost", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchSessionLost", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: drops at the broker, even if found before the first scrape
    interval: 1m
    input_series:
      - {series: 'milkwatch_broker_drops_total{instance="rose"}', values: 2 3x70}
      - {series: 'milkwatch_broker_drops_total{instance="restarted"}', values: _ 501x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_broker_drops_total{instance="long ago"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_broker_drops_total{instance="well"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchBrokerDrops", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchBrokerDrops", alertstate="firing"})
        eval_time: 65m
        exp_samples: []

  - name: dropped messages, but not repeated ones
    interval: 1m
    input_series:
      - {series: 'milkwatch_skipped_messages_total{instance="rose", reason="unknown_topic"}', values: 2 3x70}
      - {series: 'milkwatch_skipped_messages_total{instance="restarted", reason="unknown_topic"}', values: _ 1x70}
      - {series: 'process_start_time_seconds{instance="restarted", job="milkwatch"}', values: _ 30x70}
      - {series: 'milkwatch_skipped_messages_total{instance="long ago", reason="unknown_topic"}', values: 2x70}
      - {series: 'process_start_time_seconds{instance="long ago", job="milkwatch"}', values: -9000x70}
      - {series: 'milkwatch_skipped_messages_total{instance="well", reason="unknown_topic"}', values: 0x70}
      - {series: 'process_start_time_seconds{instance="well", job="milkwatch"}', values: 0x70}
      - {series: 'milkwatch_skipped_messages_total{instance="store_failing", reason="store_failing"}', values: 0 1x70}
      - {series: 'milkwatch_skipped_messages_total{instance="retained", reason="retained"}', values: 0 1x70}
      - {series: 'milkwatch_skipped_messages_total{instance="redelivered", reason="redelivered"}', values: 0 1x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="MilkwatchMessagesDropped", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="rose"}', value: 1}
          - {labels: '{instance="restarted"}', value: 1}
          - {labels: '{instance="store_failing"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="MilkwatchMessagesDropped", alertstate="firing"})
        eval_time: 65m
        exp_samples: []
