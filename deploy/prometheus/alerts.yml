# Alerts for daemons scraped as the job `milkwatch`. Test them with `promtool test rules *_test.yml`.
groups:
  - name: milkwatch
    rules:
      # Cleaning or idle. No alert about readings fires then.
      - record: instrument:milkwatch_paused
        expr: milkwatch_mode{mode=~"cleaning|idle"} == 1

      # Losses come to light as the daemon starts, before its first scrape, where increase() cannot see them.
      # So for an hour after a start, any count above 0 is new.
      - record: instance:milkwatch_started_this_hour
        expr: time() - process_start_time_seconds{job="milkwatch"} < 3600

      # The daemon and delivery

      - alert: MilkwatchDown
        expr: up{job="milkwatch"} == 0 or absent(up{job="milkwatch"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach the daemon {{ $labels.instance }}."
          runbook: docs/runbooks.md#milkwatchdown

      - alert: MilkwatchRestarting
        expr: changes(process_start_time_seconds{job="milkwatch"}[15m]) >= 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The daemon {{ $labels.instance }} keeps restarting."
          runbook: docs/runbooks.md#milkwatchrestarting

      - alert: MilkwatchBrokerAway
        expr: milkwatch_broker_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon {{ $labels.instance }} has no connection to its broker."
          runbook: docs/runbooks.md#milkwatchbrokeraway

      - alert: MilkwatchStoreFailing
        expr: milkwatch_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon {{ $labels.instance }} cannot write to its store."
          runbook: docs/runbooks.md#milkwatchstorefailing

      - alert: MilkwatchDiskFull
        expr: increase(milkwatch_disk_full_total[1h]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, and its history is making room."
          runbook: docs/runbooks.md#milkwatchdiskfull

      - alert: MilkwatchStoreDamaged
        expr: milkwatch_damaged_stores > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon {{ $labels.instance }} has set a damaged store aside."
          runbook: docs/runbooks.md#milkwatchstoredamaged

      - alert: MilkwatchOutboxGrowing
        expr: milkwatch_outbox_messages > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The daemon {{ $labels.instance }} holds {{ $value }} results that the broker has not taken."
          runbook: docs/runbooks.md#milkwatchoutboxgrowing

      - alert: MilkwatchPublishRefused
        expr: |
          increase(milkwatch_refused_publishes_total[1h]) > 0
          or milkwatch_refused_publishes_total > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker refused a result from {{ $labels.instance }}."
          runbook: docs/runbooks.md#milkwatchpublishrefused

      - alert: MilkwatchSubscriptionRefused
        expr: milkwatch_refused_subscriptions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker refused a subscription of {{ $labels.instance }}."
          runbook: docs/runbooks.md#milkwatchsubscriptionrefused

      - alert: MilkwatchSessionLost
        expr: |
          increase(milkwatch_lost_sessions_total[1h]) > 0
          or milkwatch_lost_sessions_total > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The broker forgot the session of {{ $labels.instance }}, with any spectra in it."
          runbook: docs/runbooks.md#milkwatchsessionlost

      - alert: MilkwatchBrokerDrops
        expr: |
          increase(milkwatch_broker_drops_total[1h]) > 0
          or milkwatch_broker_drops_total > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The broker of {{ $labels.instance }} dropped messages from a full queue."
          runbook: docs/runbooks.md#milkwatchbrokerdrops

      - alert: MilkwatchMessagesDropped
        expr: |
          increase(milkwatch_skipped_messages_total{reason=~"unknown_topic|store_failing"}[1h]) > 0
          or milkwatch_skipped_messages_total{reason=~"unknown_topic|store_failing"} > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The daemon {{ $labels.instance }} dropped messages ({{ $labels.reason }})."
          runbook: docs/runbooks.md#milkwatchmessagesdropped

      - alert: MilkwatchReloadRefused
        expr: milkwatch_reload_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The daemon {{ $labels.instance }} refused a reload, and runs its earlier config and models."
          runbook: docs/runbooks.md#milkwatchreloadrefused

      - alert: MilkwatchSparkplugOffline
        expr: milkwatch_sparkplug_online == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The daemon {{ $labels.instance }} publishes no Sparkplug data."
          runbook: docs/runbooks.md#milkwatchsparkplugoffline

      # Readings

      - alert: MilkwatchQos0
        expr: |
          (
            increase(milkwatch_qos0_readings_total[1h]) > 0
            or milkwatch_qos0_readings_total > 0 and on (instance) instance:milkwatch_started_this_hour
          ) unless on (instance, instrument) instrument:milkwatch_paused
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instrument }} publishes at QoS 0, which the broker does not queue."
          runbook: docs/runbooks.md#milkwatchqos0

      - alert: MilkwatchReadingsMissed
        expr: |
          (
            increase(milkwatch_missed_readings_total[1h]) > 0
            or milkwatch_missed_readings_total > 0 and on (instance) instance:milkwatch_started_this_hour
          ) unless on (instance, instrument) instrument:milkwatch_paused
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Readings of {{ $labels.instrument }} were lost on the way to the daemon."
          runbook: docs/runbooks.md#milkwatchreadingsmissed

      - alert: MilkwatchGaps
        expr: milkwatch_alarm{alarm="gaps"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instrument }} keeps losing readings."
          runbook: docs/runbooks.md#milkwatchgaps

      - alert: MilkwatchSilent
        expr: milkwatch_alarm{alarm="silent"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No spectra are coming from {{ $labels.instrument }}."
          runbook: docs/runbooks.md#milkwatchsilent

      - alert: MilkwatchUnusable
        expr: milkwatch_alarm{alarm="unusable"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Spectra from {{ $labels.instrument }} give no values."
          runbook: docs/runbooks.md#milkwatchunusable

      - alert: MilkwatchFrozen
        expr: milkwatch_alarm{alarm="frozen"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instrument }} sends the same spectrum again and again."
          runbook: docs/runbooks.md#milkwatchfrozen

      - alert: MilkwatchOutliers
        expr: milkwatch_alarm{alarm="outliers"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Spectra from {{ $labels.instrument }} are unlike those of the calibration."
          runbook: docs/runbooks.md#milkwatchoutliers

      - alert: MilkwatchNoGoodReadings
        expr: |
          increase(milkwatch_readings_total{quality="uncertain"}[15m]) > 0
          and ignoring (quality) increase(milkwatch_readings_total{quality="good"}[15m]) == 0
          unless on (instance, instrument) instrument:milkwatch_paused
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Readings of {{ $labels.instrument }} keep coming, but none is good."
          runbook: docs/runbooks.md#milkwatchnogoodreadings

      - alert: MilkwatchOutOfSpecification
        expr: |
          milkwatch_alarm{alarm="specification"} == 1
          unless on (instance, instrument) instrument:milkwatch_paused
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "On {{ $labels.instrument }}, {{ $labels.target }} is outside the product's specification."
          runbook: docs/runbooks.md#milkwatchoutofspecification

      # The line's state

      - alert: MilkwatchLongCleaning
        expr: milkwatch_alarm{alarm="long_cleaning"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instrument }} has been cleaning for too long, and gives no values."
          runbook: docs/runbooks.md#milkwatchlongcleaning

      - alert: MilkwatchLongIdle
        expr: milkwatch_alarm{alarm="long_idle"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instrument }} has been idle for too long, and gives no values."
          runbook: docs/runbooks.md#milkwatchlongidle

      - alert: MilkwatchStateUnreadable
        expr: |
          increase(milkwatch_unreadable_states_total[1h]) > 0
          or milkwatch_unreadable_states_total > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A state message for {{ $labels.instrument }} could not be read, so its mode or product may be wrong."
          runbook: docs/runbooks.md#milkwatchstateunreadable

      - alert: MilkwatchDrift
        expr: abs(milkwatch_drift) > 4 unless on (instance, instrument) instrument:milkwatch_paused
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The spectra of {{ $labels.instrument }} have drifted: {{ $labels.disturbance }}."
          runbook: docs/runbooks.md#milkwatchdrift

      # The lab's results

      - alert: MilkwatchBias
        expr: milkwatch_alarm{alarm="bias"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "On {{ $labels.instrument }}, {{ $labels.target }} has a large bias against the lab."
          runbook: docs/runbooks.md#milkwatchbias

      - alert: MilkwatchScatter
        expr: milkwatch_alarm{alarm="scatter"} == 1 unless on (instance, instrument) instrument:milkwatch_paused
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "On {{ $labels.instrument }}, the lab disagrees wildly with {{ $labels.target }}."
          runbook: docs/runbooks.md#milkwatchscatter

      - alert: MilkwatchControlChart
        expr: |
          milkwatch_chart_rule{role="active"} == 1
          unless on (instance, instrument) instrument:milkwatch_paused
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instrument }}{{ with $labels.product }} ({{ . }}){{ end }}, the lab chart of {{ $labels.target }} breaks the rule {{ $labels.rule }}."
          runbook: docs/runbooks.md#milkwatchcontrolchart

      - alert: MilkwatchCorrectionStuck
        expr: |
          milkwatch_correction{role="active"} != 0
          and milkwatch_correction == milkwatch_correction offset 1d
          and abs(milkwatch_bias + milkwatch_correction) > milkwatch_sep
          unless on (instance, instrument) instrument:milkwatch_paused
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instrument }}{{ with $labels.product }} ({{ . }}){{ end }}, the correction of {{ $labels.target }} has stood for a day, short of the bias."
          runbook: docs/runbooks.md#milkwatchcorrectionstuck

      - alert: MilkwatchCorrectionStale
        expr: |
          milkwatch_correction{role="active"} != 0
          and milkwatch_bias == milkwatch_bias offset 7d
          unless on (instance, instrument) instrument:milkwatch_paused
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instrument }}{{ with $labels.product }} ({{ . }}){{ end }}, {{ $labels.target }} is corrected from lab results over a week old."
          runbook: docs/runbooks.md#milkwatchcorrectionstale

      - alert: MilkwatchLabResultRefused
        expr: |
          increase(milkwatch_references_total{outcome=~"unmatched|ambiguous|malformed|impossible"}[1h]) > 0
          or milkwatch_references_total{outcome=~"unmatched|ambiguous|malformed|impossible"} > 0 and on (instance) instance:milkwatch_started_this_hour
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A lab result for {{ $labels.instrument }} was not used ({{ $labels.outcome }})."
          runbook: docs/runbooks.md#milkwatchlabresultrefused
