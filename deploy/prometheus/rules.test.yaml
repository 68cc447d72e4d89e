# promtool test rules deploy/prometheus/rules.test.yaml
rule_files:
  - rules.yaml
evaluation_interval: 1m

tests:
  - name: quality falls after four hours; a challenger's fall and a thin stream are ignored
    interval: 1m
    input_series:
      - series: 'streamxml_precision_at_k_numerator_total{job="a", model="ensemble", k="1"}'
        values: 0+70x240 16830+30x120
      - series: 'streamxml_precision_at_k_denominator_total{job="a", model="ensemble", k="1"}'
        values: 0+100x361
      - series: 'streamxml_scored_events_total{job="a", model="ensemble"}'
        values: 0+100x361
      - series: 'streamxml_precision_at_k_numerator_total{job="a", model="fast", k="1"}'
        values: 0+70x240 16830+30x120
      - series: 'streamxml_precision_at_k_denominator_total{job="a", model="fast", k="1"}'
        values: 0+100x361
      - series: 'streamxml_scored_events_total{job="a", model="fast"}'
        values: 0+100x361
      - series: 'streamxml_precision_at_k_numerator_total{job="thin", model="ensemble", k="1"}'
        values: 0+1x240 240x120
      - series: 'streamxml_precision_at_k_denominator_total{job="thin", model="ensemble", k="1"}'
        values: 0+1x361
      - series: 'streamxml_scored_events_total{job="thin", model="ensemble"}'
        values: 0+1x361
      - series: 'streamxml_model_info{job="a", model="ensemble", role="learner"}'
        values: 1x361
      - series: 'streamxml_model_info{job="thin", model="ensemble", role="learner"}'
        values: 1x361
    alert_rule_test:
      - eval_time: 4h
        alertname: StreamxmlQualityDrop
        exp_alerts: []
      - eval_time: 5h30m
        alertname: StreamxmlQualityDrop
        exp_alerts:
          - exp_labels: {severity: warning, job: a, model: ensemble, k: "1"}
            exp_annotations:
              summary: P@1 of a is over a fifth below the day before.
              runbook: docs/runbook.md#streamxmlqualitydrop
    promql_expr_test:
      - expr: round(100 * job_model_k:streamxml_precision_at_k:ratio_rate1h{job="a", model="fast"})
        eval_time: 3h
        exp_samples:
          - labels: '{job="a", model="fast", k="1"}'
            value: 70

  - name: labels stop while records go on; an idle topic is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_last_label_timestamp_seconds{job="a"}'
        values: 60x480
      - series: 'streamxml_records_total{job="a"}'
        values: 0+10x480
      - series: 'streamxml_last_label_timestamp_seconds{job="idle"}'
        values: 60x480
      - series: 'streamxml_records_total{job="idle"}'
        values: 10x480
    alert_rule_test:
      - eval_time: 6h
        alertname: StreamxmlLabelsStopped
        exp_alerts: []
      - eval_time: 7h30m
        alertname: StreamxmlLabelsStopped
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: Records reach a, but no labels have for six hours.
              runbook: docs/runbook.md#streamxmllabelsstopped

  - name: lag grows; a backlog that drains is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_lag_records{job="a", topic="t", partition="0"}'
        values: 0+500x40
      - series: 'streamxml_lag_records{job="draining", topic="t", partition="0"}'
        values: 90000-500x40
    alert_rule_test:
      - eval_time: 10m
        alertname: StreamxmlLagGrowing
        exp_alerts: []
      - eval_time: 30m
        alertname: StreamxmlLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a is falling behind its input.
              runbook: docs/runbook.md#streamxmllaggrowing

  - name: one process stalls; another is only slow to start
    interval: 1m
    input_series:
      - series: 'streamxml_live{job="a", instance="x"}'
        values: 1x10 0x30
      - series: 'streamxml_ready{job="a", instance="x"}'
        values: 1x5 0x35
      - series: 'streamxml_live{job="a", instance="y"}'
        values: 1x40
      - series: 'streamxml_ready{job="a", instance="y"}'
        values: 0x5 1x35
    alert_rule_test:
      - eval_time: 12m
        alertname: StreamxmlStalled
        exp_alerts: []
      - eval_time: 17m
        alertname: StreamxmlStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: a, instance: x}
            exp_annotations:
              summary: x of a is not answering records.
              runbook: docs/runbook.md#streamxmlstalled

  - name: the learner vanishes while a replica goes on
    interval: 1m
    input_series:
      - series: 'streamxml_model_info{job="a", model="ensemble", role="learner"}'
        values: 1x10 stale
      - series: 'streamxml_model_info{job="a", model="ensemble", role="replica"}'
        values: 1x40
    alert_rule_test:
      - eval_time: 15m
        alertname: StreamxmlLearnerMissing
        exp_alerts: []
      - eval_time: 30m
        alertname: StreamxmlLearnerMissing
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: a has had no learner for ten minutes.
              runbook: docs/runbook.md#streamxmllearnermissing

  - name: dead letters go from 1% to 20%
    interval: 1m
    input_series:
      - series: 'streamxml_records_total{job="a"}'
        values: 0+100x60
      - series: 'streamxml_dead_letters_total{job="a"}'
        values: 0+1x30 50+20x29
    alert_rule_test:
      - eval_time: 30m
        alertname: StreamxmlDeadLetterSurge
        exp_alerts: []
      - eval_time: 50m
        alertname: StreamxmlDeadLetterSurge
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a refuses over 5% of its records.
              runbook: docs/runbook.md#streamxmldeadlettersurge

  - name: snapshots age or never succeed while the model learns; an idle learner is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_snapshot_age_seconds{job="a", instance="x"}'
        values: 0+60x120
      - series: 'streamxml_model_version{job="a", instance="x"}'
        values: 0+5x120
      - series: 'streamxml_snapshot_failures_total{job="full", instance="y"}'
        values: 0x50 1+1x70
      - series: 'streamxml_model_version{job="full", instance="y"}'
        values: 0+5x120
      - series: 'streamxml_snapshot_age_seconds{job="idle", instance="z"}'
        values: 0+60x120
      - series: 'streamxml_model_version{job="idle", instance="z"}'
        values: 5x120
    alert_rule_test:
      - eval_time: 1h
        alertname: StreamxmlSnapshotStale
        exp_alerts: []
      - eval_time: 90m
        alertname: StreamxmlSnapshotStale
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: x}
            exp_annotations:
              summary: a is learning, but x has no recent snapshot.
              runbook: docs/runbook.md#streamxmlsnapshotstale
          - exp_labels: {severity: warning, job: full, instance: "y"}
            exp_annotations:
              summary: full is learning, but y has no recent snapshot.
              runbook: docs/runbook.md#streamxmlsnapshotstale

  - name: labels keep being evicted; features going is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_evictions_total{job="a", kind="labels"}'
        values: 0+1x200
      - series: 'streamxml_evictions_total{job="c", kind="features"}'
        values: 0+900x200
    alert_rule_test:
      - eval_time: 1h
        alertname: StreamxmlMemoryPressure
        exp_alerts: []
      - eval_time: 3h
        alertname: StreamxmlMemoryPressure
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a keeps dropping labels for lack of memory.
              runbook: docs/runbook.md#streamxmlmemorypressure

  - name: waiting items are evicted
    interval: 1m
    input_series:
      - series: 'streamxml_joins_total{job="a", outcome="evicted"}'
        values: 0x20 1+1x20
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamxmlItemsEvicted
        exp_alerts: []
      - eval_time: 30m
        alertname: StreamxmlItemsEvicted
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a drops items that wait for their labels, for lack of room.
              runbook: docs/runbook.md#streamxmlitemsevicted

  - name: half the items begin to expire; a stream whose items mostly do is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_joins_total{job="a", outcome="expired"}'
        values: 0x180 10+10x100
      - series: 'streamxml_joins_total{job="a", outcome="joined"}'
        values: 0+10x281
      - series: 'streamxml_joins_total{job="sparse", outcome="expired"}'
        values: 0+90x281
      - series: 'streamxml_joins_total{job="sparse", outcome="joined"}'
        values: 0+10x281
    alert_rule_test:
      - eval_time: 3h
        alertname: StreamxmlItemsExpiring
        exp_alerts: []
      - eval_time: 4h
        alertname: StreamxmlItemsExpiring
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: Far more items of a expire without labels than the day before.
              runbook: docs/runbook.md#streamxmlitemsexpiring

  - name: feedback piles up without its items; some that comes early is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_events_total{job="a", outcome="feedback"}'
        values: 0+10x120
      - series: 'streamxml_held_items_by_state{job="a", state="orphan"}'
        values: 0x60 5+5x59
      - series: 'streamxml_joins_total{job="a", outcome="unmatched"}'
        values: 0x120
      - series: 'streamxml_events_total{job="early", outcome="feedback"}'
        values: 0+10x120
      - series: 'streamxml_held_items_by_state{job="early", state="orphan"}'
        values: 50x120
      - series: 'streamxml_joins_total{job="early", outcome="unmatched"}'
        values: 0x120
    alert_rule_test:
      - eval_time: 1h
        alertname: StreamxmlFeedbackUnmatched
        exp_alerts: []
      - eval_time: 100m
        alertname: StreamxmlFeedbackUnmatched
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: Over a tenth of the feedback of a finds no item.
              runbook: docs/runbook.md#streamxmlfeedbackunmatched

  - name: half of the first verdicts are wrong, and are corrected
    interval: 1m
    input_series:
      - series: 'streamxml_precision_at_k_numerator_total{job="a", model="fast", k="1"}'
        values: 0+100x60
      - series: 'streamxml_precision_at_k_retracted_numerator_total{job="a", model="fast", k="1"}'
        values: 0+10x60
      - series: 'streamxml_precision_at_k_denominator_total{job="a", model="fast", k="1"}'
        values: 0+150x60
      - series: 'streamxml_precision_at_k_retracted_denominator_total{job="a", model="fast", k="1"}'
        values: 0+50x60
    promql_expr_test:
      - expr: round(100 * job_model_k:streamxml_precision_at_k:ratio_rate1h)
        eval_time: 1h
        exp_samples:
          - labels: '{job="a", model="fast", k="1"}'
            value: 90

  - name: a transaction stays open; short ones are no alert
    interval: 1m
    input_series:
      - series: 'streamxml_open_transaction_seconds{job="a"}'
        values: 0+60x10
      - series: 'streamxml_open_transaction_seconds{job="brief"}'
        values: 20x10
    alert_rule_test:
      - eval_time: 4m
        alertname: StreamxmlOpenTransaction
        exp_alerts: []
      - eval_time: 7m
        alertname: StreamxmlOpenTransaction
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: A producer's open transaction has held up the input of a.
              runbook: docs/runbook.md#streamxmlopentransaction

  - name: one process reconnects every minute; another did so twice
    interval: 1m
    input_series:
      - series: 'streamxml_recoveries_total{job="a", instance="x"}'
        values: 0+1x30
      - series: 'streamxml_recoveries_total{job="a", instance="y"}'
        values: 0 1 2x28
    alert_rule_test:
      - eval_time: 5m
        alertname: StreamxmlReconnecting
        exp_alerts: []
      - eval_time: 20m
        alertname: StreamxmlReconnecting
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: x}
            exp_annotations:
              summary: x of a keeps losing its connection to Kafka.
              runbook: docs/runbook.md#streamxmlreconnecting

  - name: precision falls below its target; one point below is noise
    interval: 1m
    input_series:
      - series: 'streamxml_target_precision{job="a"}'
        values: 0.95x60
      - series: 'streamxml_estimated_precision{job="a"}'
        values: 0.96x10 0.9x49
      - series: 'streamxml_target_precision{job="near"}'
        values: 0.95x60
      - series: 'streamxml_estimated_precision{job="near"}'
        values: 0.94x60
    alert_rule_test:
      - eval_time: 30m
        alertname: StreamxmlPrecisionBelowTarget
        exp_alerts: []
      - eval_time: 50m
        alertname: StreamxmlPrecisionBelowTarget
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: The precision of a is over two points below its target.
              runbook: docs/runbook.md#streamxmlprecisionbelowtarget

  - name: nothing is answered while records come; an idle stream is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_abstaining{job="a"}'
        values: 1x80
      - series: 'streamxml_records_total{job="a"}'
        values: 0+10x80
      - series: 'streamxml_abstaining{job="idle"}'
        values: 1x80
      - series: 'streamxml_records_total{job="idle"}'
        values: 10x80
    alert_rule_test:
      - eval_time: 30m
        alertname: StreamxmlAbstaining
        exp_alerts: []
      - eval_time: 70m
        alertname: StreamxmlAbstaining
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a has answered no item for an hour, to hold its precision.
              runbook: docs/runbook.md#streamxmlabstaining

  - name: coverage falls from 90% to 40%; a stream that stays at 40% is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_published_total{job="a"}'
        values: 0+100x281
      - series: 'streamxml_abstentions_total{job="a"}'
        values: 0+10x180 1860+60x100
      - series: 'streamxml_published_total{job="low"}'
        values: 0+100x281
      - series: 'streamxml_abstentions_total{job="low"}'
        values: 0+60x281
    alert_rule_test:
      - eval_time: 3h
        alertname: StreamxmlCoverageDrop
        exp_alerts: []
      - eval_time: 4h
        alertname: StreamxmlCoverageDrop
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a answers over a fifth fewer of its items than the day before.
              runbook: docs/runbook.md#streamxmlcoveragedrop

  - name: quality is pooled over sharded learners, through a move; label shards count an event once
    interval: 1m
    input_series:
      - series: 'streamxml_precision_at_k_numerator_total{job="a", instance="x", partition="0", model="m", k="1"}'
        values: 0+90x120
      - series: 'streamxml_precision_at_k_denominator_total{job="a", instance="x", partition="0", model="m", k="1"}'
        values: 0+100x120
      - series: 'streamxml_precision_at_k_numerator_total{job="a", instance="x", partition="1", model="m", k="1"}'
        values: 0+150x90 stale
      - series: 'streamxml_precision_at_k_denominator_total{job="a", instance="x", partition="1", model="m", k="1"}'
        values: 0+300x90 stale
      - series: 'streamxml_precision_at_k_numerator_total{job="a", instance="y", partition="1", model="m", k="1"}'
        values: _x90 0+150x30
      - series: 'streamxml_precision_at_k_denominator_total{job="a", instance="y", partition="1", model="m", k="1"}'
        values: _x90 0+300x30
      - series: 'streamxml_precision_at_k_numerator_total{job="thin", label_shard="0/2", model="m", k="1"}'
        values: 0+2x240 480x120
      - series: 'streamxml_precision_at_k_denominator_total{job="thin", label_shard="0/2", model="m", k="1"}'
        values: 0+2x361
      - series: 'streamxml_scored_events_total{job="thin", label_shard="0/2", model="m"}'
        values: 0+2x361
      - series: 'streamxml_scored_events_total{job="thin", label_shard="1/2", model="m"}'
        values: 0+2x361
      - series: 'streamxml_model_info{job="thin", label_shard="0/2", model="m", role="learner"}'
        values: 1x361
    alert_rule_test:
      - eval_time: 5h30m
        alertname: StreamxmlQualityDrop
        exp_alerts: []
    promql_expr_test:
      - expr: round(100 * job_model_k:streamxml_precision_at_k:ratio_rate1h{job="a"})
        eval_time: 2h
        exp_samples:
          - labels: '{job="a", model="m", k="1"}'
            value: 60

  - name: a partition is left without a learner; one that moves is no alert, nor is going sharded
    interval: 1m
    input_series:
      - series: 'streamxml_model_info{job="a", instance="old", role="learner"}'
        values: 1x5 stale
      - series: 'streamxml_model_info{job="a", instance="x", role="learner", partition="0"}'
        values: _x6 1x20 stale
      - series: 'streamxml_model_info{job="a", instance="y", role="learner", partition="0"}'
        values: _x28 1x40
      - series: 'streamxml_model_info{job="a", instance="x", role="learner", partition="1"}'
        values: _x6 1x20 stale
      - series: 'streamxml_model_info{job="a", instance="z", role="replica", partition="1"}'
        values: _x6 1x60
    alert_rule_test:
      - eval_time: 25m
        alertname: StreamxmlPartitionWithoutLearner
        exp_alerts: []
      - eval_time: 50m
        alertname: StreamxmlPartitionWithoutLearner
        exp_alerts:
          - exp_labels: {severity: critical, job: a, partition: "1"}
            exp_annotations:
              summary: No learner of a has held partition 1 for ten minutes.
              runbook: docs/runbook.md#streamxmlpartitionwithoutlearner

  - name: partitions keep moving; a rolling restart is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_rebalances_total{job="a", instance="x"}'
        values: 0+1x60
      - series: 'streamxml_rebalances_total{job="rolled", instance="x"}'
        values: 0+1x10 10x50
    alert_rule_test:
      - eval_time: 50m
        alertname: StreamxmlRebalancing
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: Partitions keep moving among the learners of a.
              runbook: docs/runbook.md#streamxmlrebalancing

  - name: one learner finds a tenant in two partitions
    interval: 1m
    input_series:
      - series: 'streamxml_spread_total{job="a", instance="x", kind="tenant"}'
        values: 0x10 1x20
      - series: 'streamxml_spread_total{job="a", instance="y", kind="tenant"}'
        values: 0x30
      - series: 'streamxml_spread_total{job="a", instance="x", kind="feedback"}'
        values: 0x30
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamxmlSpreadOverPartitions
        exp_alerts:
          - exp_labels: {severity: warning, job: a, kind: tenant}
            exp_annotations:
              summary: Records of a that belong together come on different partitions.
              runbook: docs/runbook.md#streamxmlspreadoverpartitions

  - name: a label shard never starts, though there are as many learners as shards
    interval: 1m
    input_series:
      - series: 'streamxml_label_shards{job="a", instance="x", label_shard="0/2"}'
        values: 2x20
      - series: 'streamxml_label_shards{job="a", instance="y", label_shard="0/2"}'
        values: 2x20
      - series: 'streamxml_label_shards{job="whole", instance="x", label_shard="0/2"}'
        values: 2x20
      - series: 'streamxml_label_shards{job="whole", instance="y", label_shard="1/2"}'
        values: 2x20
    alert_rule_test:
      - eval_time: 15m
        alertname: StreamxmlLabelShardMissing
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: A label shard of a has had no learner for ten minutes.
              runbook: docs/runbook.md#streamxmllabelshardmissing

  - name: one partition abstains and misses its precision; an idle one is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_records_total{job="a", instance="x"}'
        values: 0+20x90
      - series: 'streamxml_abstaining{job="a", instance="x", partition="0"}'
        values: 1x90
      - series: 'streamxml_events_total{job="a", instance="x", partition="0", outcome="labelled"}'
        values: 0+10x90
      - series: 'streamxml_abstaining{job="a", instance="x", partition="1"}'
        values: 1x90
      - series: 'streamxml_events_total{job="a", instance="x", partition="1", outcome="labelled"}'
        values: 0x90
      - series: 'streamxml_estimated_precision{job="a", instance="x", partition="2"}'
        values: 0.8x90
      - series: 'streamxml_target_precision{job="a", instance="x", partition="2"}'
        values: 0.9x90
    alert_rule_test:
      - eval_time: 80m
        alertname: StreamxmlAbstaining
        exp_alerts:
          - exp_labels: {severity: warning, job: a, partition: "0"}
            exp_annotations:
              summary: a has answered no item for an hour, to hold its precision.
              runbook: docs/runbook.md#streamxmlabstaining
      - eval_time: 80m
        alertname: StreamxmlPrecisionBelowTarget
        exp_alerts:
          - exp_labels: {severity: warning, job: a, partition: "2"}
            exp_annotations:
              summary: The precision of a is over two points below its target.
              runbook: docs/runbook.md#streamxmlprecisionbelowtarget

  - name: tenants near their limit; a state without tenants is no alert
    interval: 1m
    input_series:
      - series: 'streamxml_tenants{job="a"}'
        values: 950x20
      - series: 'streamxml_tenants_limit{job="a"}'
        values: 1000x20
      - series: 'streamxml_tenants{job="plain"}'
        values: 0x20
      - series: 'streamxml_tenants_limit{job="plain"}'
        values: 0x20
    alert_rule_test:
      - eval_time: 20m
        alertname: StreamxmlTenantsNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a has room for few more tenants.
              runbook: docs/runbook.md#streamxmltenantsnearlimit

  - name: the share answered counts the abstentions of each of a learner's partitions
    interval: 1m
    input_series:
      - series: 'streamxml_published_total{job="a", instance="x"}'
        values: 0+100x70
      - series: 'streamxml_abstentions_total{job="a", instance="x", partition="0"}'
        values: 0+10x70
      - series: 'streamxml_abstentions_total{job="a", instance="x", partition="1"}'
        values: 0+15x70
    promql_expr_test:
      - expr: round(100 * job:streamxml_answered:ratio_rate1h)
        eval_time: 70m
        exp_samples:
          - labels: '{job="a"}'
            value: 75
