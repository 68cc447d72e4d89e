# Every alert has a section in docs/runbook.md. A job is one stream's learners and replicas.
# Sharded learners each read a part of the stream, so their counts add up. Label shards each read
# all of it, so counts are summed within a `label_shard`, and then the greatest is taken.
groups:
  - name: streamxml.records
    rules:
      # Quality is net of corrections. Each `or` serves a daemon too old to count retractions.
      - record: job_model_k:streamxml_precision_at_k:ratio_rate1h
        expr: |
          sum by (job, model, k) (
            rate(streamxml_precision_at_k_numerator_total[1h])
              - rate(streamxml_precision_at_k_retracted_numerator_total[1h])
            or rate(streamxml_precision_at_k_numerator_total[1h])
          ) / (sum by (job, model, k) (
            rate(streamxml_precision_at_k_denominator_total[1h])
              - rate(streamxml_precision_at_k_retracted_denominator_total[1h])
            or rate(streamxml_precision_at_k_denominator_total[1h])
          ) > 0)
      - record: job_model_k:streamxml_precision_at_k:ratio_rate1d
        expr: |
          sum by (job, model, k) (
            rate(streamxml_precision_at_k_numerator_total[1d])
              - rate(streamxml_precision_at_k_retracted_numerator_total[1d])
            or rate(streamxml_precision_at_k_numerator_total[1d])
          ) / (sum by (job, model, k) (
            rate(streamxml_precision_at_k_denominator_total[1d])
              - rate(streamxml_precision_at_k_retracted_denominator_total[1d])
            or rate(streamxml_precision_at_k_denominator_total[1d])
          ) > 0)
      - record: job_model_k:streamxml_psprecision_at_k:ratio_rate1h
        expr: |
          sum by (job, model, k) (
            rate(streamxml_psprecision_at_k_numerator_total[1h])
              - rate(streamxml_psprecision_at_k_retracted_numerator_total[1h])
            or rate(streamxml_psprecision_at_k_numerator_total[1h])
          ) / (sum by (job, model, k) (
            rate(streamxml_psprecision_at_k_denominator_total[1h])
              - rate(streamxml_psprecision_at_k_retracted_denominator_total[1h])
            or rate(streamxml_psprecision_at_k_denominator_total[1h])
          ) > 0)
      # Of all items, labelled or not. A learner with replicas publishes nothing, and is left out.
      - record: job:streamxml_answered:ratio_rate1h
        expr: |
          1 - sum by (job) (
            rate(streamxml_abstentions_total[1h]) and on (job, instance) streamxml_published_total > 0
          ) / (sum by (job) (rate(streamxml_published_total[1h])) > 0)
      - record: job:streamxml_records:rate5m
        expr: sum by (job) (rate(streamxml_records_total[5m]))
      - record: job:streamxml_dead_letters:ratio_rate5m
        expr: |
          sum by (job) (rate(streamxml_dead_letters_total[5m]))
          / (job:streamxml_records:rate5m > 0)
      - record: job:streamxml_expired_items:ratio_rate1h
        expr: |
          sum by (job) (rate(streamxml_joins_total{outcome="expired"}[1h]))
          / (sum by (job) (rate(streamxml_joins_total{outcome=~"expired|joined|confirmed"}[1h])) > 0)
      - record: job:streamxml_lag_records:sum
        expr: sum by (job) (max by (job, topic, partition) (streamxml_lag_records))

  - name: streamxml.alerts
    rules:
      - alert: StreamxmlQualityDrop
        expr: |
          job_model_k:streamxml_precision_at_k:ratio_rate1h{k="1"}
            < 0.8 * job_model_k:streamxml_precision_at_k:ratio_rate1d offset 1h
          and on (job, model) streamxml_model_info{role="learner"}
          and on (job, model)
            sum by (job, model, label_shard) (increase(streamxml_scored_events_total[1h])) > 200
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: P@1 of {{ $labels.job }} is over a fifth below the day before.
          runbook: docs/runbook.md#streamxmlqualitydrop

      - alert: StreamxmlPrecisionBelowTarget
        expr: |
          min by (job, partition) (streamxml_estimated_precision)
            < max by (job, partition) (streamxml_target_precision) - 0.02
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The precision of {{ $labels.job }} is over two points below its target.
          runbook: docs/runbook.md#streamxmlprecisionbelowtarget

      - alert: StreamxmlAbstaining
        expr: |
          max by (job, partition) (streamxml_abstaining) == 1
          and on (job) sum by (job) (rate(streamxml_records_total[1h])) > 0
          unless max by (job, partition) (rate(streamxml_events_total{partition!=""}[1h])) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has answered no item for an hour, to hold its precision."
          runbook: docs/runbook.md#streamxmlabstaining

      - alert: StreamxmlCoverageDrop
        expr: |
          job:streamxml_answered:ratio_rate1h
            < 0.8 * avg_over_time(job:streamxml_answered:ratio_rate1h[1d] offset 1h)
          and on (job) sum by (job, label_shard) (increase(streamxml_published_total[1h])) > 200
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} answers over a fifth fewer of its items than the day before."
          runbook: docs/runbook.md#streamxmlcoveragedrop

      - alert: StreamxmlLabelsStopped
        expr: |
          time() - max by (job) (streamxml_last_label_timestamp_seconds) > 6 * 3600
          and on (job) sum by (job) (rate(streamxml_records_total[1h])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Records reach {{ $labels.job }}, but no labels have for six hours.
          runbook: docs/runbook.md#streamxmllabelsstopped

      - alert: StreamxmlLagGrowing
        expr: |
          job:streamxml_lag_records:sum > 1000
          and deriv(job:streamxml_lag_records:sum[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is falling behind its input."
          runbook: docs/runbook.md#streamxmllaggrowing

      - alert: StreamxmlStalled
        expr: streamxml_live == 0 or streamxml_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} is not answering records."
          runbook: docs/runbook.md#streamxmlstalled

      - alert: StreamxmlOpenTransaction
        expr: max by (job) (streamxml_open_transaction_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: A producer's open transaction has held up the input of {{ $labels.job }}.
          runbook: docs/runbook.md#streamxmlopentransaction

      - alert: StreamxmlReconnecting
        expr: increase(streamxml_recoveries_total[15m]) > 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} keeps losing its connection to Kafka."
          runbook: docs/runbook.md#streamxmlreconnecting

      - alert: StreamxmlLearnerMissing
        expr: |
          max by (job) (max_over_time(streamxml_model_info{role="learner"}[1d]))
          unless max by (job) (streamxml_model_info{role="learner"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has had no learner for ten minutes."
          runbook: docs/runbook.md#streamxmllearnermissing

      - alert: StreamxmlPartitionWithoutLearner
        expr: |
          (
            max by (job, partition) (
              max_over_time(streamxml_model_info{role="learner", partition!=""}[1d])
            ) unless max by (job, partition) (streamxml_model_info{role="learner"})
          )
          and on (job) streamxml_model_info{role="learner", partition!=""}
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No learner of {{ $labels.job }} has held partition {{ $labels.partition }} for ten minutes.
          runbook: docs/runbook.md#streamxmlpartitionwithoutlearner

      - alert: StreamxmlRebalancing
        expr: max by (job) (increase(streamxml_rebalances_total[15m])) > 3
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Partitions keep moving among the learners of {{ $labels.job }}.
          runbook: docs/runbook.md#streamxmlrebalancing

      - alert: StreamxmlSpreadOverPartitions
        expr: sum by (job, kind) (increase(streamxml_spread_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: Records of {{ $labels.job }} that belong together come on different partitions.
          runbook: docs/runbook.md#streamxmlspreadoverpartitions

      - alert: StreamxmlLabelShardMissing
        expr: |
          count by (job) (max by (job, label_shard) (streamxml_label_shards))
            < max by (job) (streamxml_label_shards)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A label shard of {{ $labels.job }} has had no learner for ten minutes.
          runbook: docs/runbook.md#streamxmllabelshardmissing

      - alert: StreamxmlDeadLetterSurge
        expr: job:streamxml_dead_letters:ratio_rate5m > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} refuses over 5% of its records."
          runbook: docs/runbook.md#streamxmldeadlettersurge

      - alert: StreamxmlSnapshotStale
        expr: |
          (streamxml_snapshot_age_seconds > 3600 or increase(streamxml_snapshot_failures_total[30m]) > 1)
          and on (job) changes(streamxml_model_version[30m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is learning, but {{ $labels.instance }} has no recent snapshot."
          runbook: docs/runbook.md#streamxmlsnapshotstale

      - alert: StreamxmlMemoryPressure
        expr: sum by (job) (increase(streamxml_evictions_total{kind="labels"}[1h])) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps dropping labels for lack of memory."
          runbook: docs/runbook.md#streamxmlmemorypressure

      - alert: StreamxmlTenantsNearLimit
        expr: |
          max by (job, partition) (streamxml_tenants / (streamxml_tenants_limit > 0)) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has room for few more tenants."
          runbook: docs/runbook.md#streamxmltenantsnearlimit

      - alert: StreamxmlItemsEvicted
        expr: sum by (job) (increase(streamxml_joins_total{outcome="evicted"}[1h])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} drops items that wait for their labels, for lack of room."
          runbook: docs/runbook.md#streamxmlitemsevicted

      - alert: StreamxmlItemsExpiring
        expr: |
          job:streamxml_expired_items:ratio_rate1h
            > 0.2 + avg_over_time(job:streamxml_expired_items:ratio_rate1h[1d] offset 1h)
          and on (job)
            sum by (job, label_shard) (increase(streamxml_joins_total{outcome="expired"}[1h])) > 20
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Far more items of {{ $labels.job }} expire without labels than the day before.
          runbook: docs/runbook.md#streamxmlitemsexpiring

      # Feedback is held until it is given up as unmatched, so what piles up counts at once.
      - alert: StreamxmlFeedbackUnmatched
        expr: |
          max by (job) (
            sum by (job, label_shard) (delta(streamxml_held_items_by_state{state="orphan"}[1h]))
              + sum by (job, label_shard) (increase(streamxml_joins_total{outcome="unmatched"}[1h]))
            > 10 + 0.1 * sum by (job, label_shard) (
              increase(streamxml_events_total{outcome="feedback"}[1h])
            )
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the feedback of {{ $labels.job }} finds no item.
          runbook: docs/runbook.md#streamxmlfeedbackunmatched
