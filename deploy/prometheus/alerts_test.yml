# promtool test rules alerts_test.yml
rule_files: [counters.yml, alerts.yml]
group_eval_order: [roundsman-counters, roundsman-alerts]
tests:
  - name: RoundsmanNotReporting
    interval: 1m
    input_series:
      - series: roundsman_reporter
        values: 1x5 stale
      - series: roundsman_reporter{instance="b"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: RoundsmanNotReporting, exp_alerts: []}
      - eval_time: 9m
        alertname: RoundsmanNotReporting
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No dispatcher reports the fleet's metrics.
              runbook_url: docs/runbook.md#roundsmannotreporting

  - name: RoundsmanNoWorkers
    interval: 1m
    input_series:
      - series: roundsman_runs_ready{queue="q"}
        values: 3x20
      - series: roundsman_slots{queue="q"}
        values: 8x5 0x15
      - series: roundsman_runs_ready{queue="idle"}
        values: 0x20
      - series: roundsman_slots{queue="idle"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: RoundsmanNoWorkers, exp_alerts: []}
      - eval_time: 13m
        alertname: RoundsmanNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical, queue: q}
            exp_annotations:
              summary: Runs wait on queue q, which has no worker.
              runbook_url: docs/runbook.md#roundsmannoworkers

  - name: RoundsmanQueueSlow
    interval: 1m
    input_series:
      - series: roundsman_queue_wait_seconds_bucket{queue="q", le="60.0"}
        values: 0+10x20 200x25
      - series: roundsman_queue_wait_seconds_bucket{queue="q", le="300.0"}
        values: 0+10x45
      - series: roundsman_queue_wait_seconds_bucket{queue="q", le="+Inf"}
        values: 0+10x45
    alert_rule_test:
      - {eval_time: 20m, alertname: RoundsmanQueueSlow, exp_alerts: []}
      - eval_time: 35m
        alertname: RoundsmanQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, queue: q}
            exp_annotations:
              summary: Runs on queue q wait over a minute for a slot.
              runbook_url: docs/runbook.md#roundsmanqueueslow

  - name: RoundsmanTakeovers
    interval: 1m
    input_series:
      - series: roundsman_takeovers_total{agent="a"}
        values: 0+1x30
      - series: roundsman_takeovers_total{agent="lost-one-worker"}
        values: 0x3 50x27
    alert_rule_test:
      - {eval_time: 12m, alertname: RoundsmanTakeovers, exp_alerts: []}
      - eval_time: 25m
        alertname: RoundsmanTakeovers
        exp_alerts:
          - exp_labels: {severity: warning, agent: a}
            exp_annotations:
              summary: Workers keep losing runs of a.
              runbook_url: docs/runbook.md#roundsmantakeovers

  - name: RoundsmanReasonRising
    interval: 1m
    input_series:
      - series: roundsman_runs_ended_total{agent="a", reason="completed"}
        values: 0+5x60
      - series: roundsman_runs_ended_total{agent="a", reason="review_required"}
        values: 0+5x60
      - series: roundsman_runs_ended_total{agent="a", reason="max_rounds"}
        values: 0x20 3+3x39
      - series: roundsman_runs_ended_total{agent="a", reason="timed_out"}
        values: 0+0.5x60
      - series: roundsman_runs_ended_total{agent="rare", reason="timed_out"}
        values: 0x30 1x30
    alert_rule_test:
      - {eval_time: 25m, alertname: RoundsmanReasonRising, exp_alerts: []}
      - eval_time: 55m
        alertname: RoundsmanReasonRising
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, reason: max_rounds}
            exp_annotations:
              summary: Over a tenth of the endings of a are max_rounds.
              runbook_url: docs/runbook.md#roundsmanreasonrising

  - name: RoundsmanFatalError
    interval: 1m
    input_series:
      - series: roundsman_runs_ended_total{agent="a", reason="fatal_error"}
        values: 0x5 1x30
    alert_rule_test:
      - {eval_time: 30m, alertname: RoundsmanFatalError, exp_alerts: []}
      - eval_time: 8m
        alertname: RoundsmanFatalError
        exp_alerts:
          - exp_labels: {severity: critical, agent: a, reason: fatal_error}
            exp_annotations:
              summary: A run of a ended with a fatal error.
              runbook_url: docs/runbook.md#roundsmanfatalerror

  - name: RoundsmanEffectUnknown
    interval: 1m
    input_series:
      - series: roundsman_handoffs_open{agent="a", reason="effect_unknown"}
        values: 0x5 1x5
      - series: roundsman_handoffs_open{agent="a", reason="max_rounds"}
        values: 4x10
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundsmanEffectUnknown, exp_alerts: []}
      - eval_time: 7m
        alertname: RoundsmanEffectUnknown
        exp_alerts:
          - exp_labels: {severity: critical, agent: a}
            exp_annotations:
              summary: A write by a may or may not have happened.
              runbook_url: docs/runbook.md#roundsmaneffectunknown

  - name: RoundsmanHandoffStale
    interval: 1m
    input_series:
      - series: roundsman_oldest_handoff_seconds
        values: 86100+60x10
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundsmanHandoffStale, exp_alerts: []}
      - eval_time: 7m
        alertname: RoundsmanHandoffStale
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A handoff has waited for over a day.
              runbook_url: docs/runbook.md#roundsmanhandoffstale

  - name: RoundsmanReviewExpired
    interval: 1m
    input_series:
      - series: roundsman_handoffs_resolved_total{agent="a", reason="review_required", resolution="expire"}
        values: 0x5 1x5
      - series: roundsman_handoffs_resolved_total{agent="a", reason="review_required", resolution="approve"}
        values: 0+1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundsmanReviewExpired, exp_alerts: []}
      - eval_time: 8m
        alertname: RoundsmanReviewExpired
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, reason: review_required, resolution: expire}
            exp_annotations:
              summary: A review for a expired undecided.
              runbook_url: docs/runbook.md#roundsmanreviewexpired

  - name: RoundsmanBreakerOpen
    interval: 1m
    input_series:
      - series: roundsman_breaker_open{model="m"}
        values: 1x2 0x2 1x10
    alert_rule_test:
      - {eval_time: 7m, alertname: RoundsmanBreakerOpen, exp_alerts: []}
      - eval_time: 12m
        alertname: RoundsmanBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: The breaker of m stays open.
              runbook_url: docs/runbook.md#roundsmanbreakeropen

  - name: RoundsmanRetrySpend
    interval: 1m
    input_series:
      - series: roundsman_spend_usd_total{agent="a", kind="model"}
        values: 0+1x60
      - series: roundsman_spend_usd_total{agent="a", kind="retry"}
        values: 0+0.1x20 3+1x39
    alert_rule_test:
      - {eval_time: 30m, alertname: RoundsmanRetrySpend, exp_alerts: []}
      - eval_time: 55m
        alertname: RoundsmanRetrySpend
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, kind: retry}
            exp_annotations:
              summary: Over a fifth of what a spends goes on retries.
              runbook_url: docs/runbook.md#roundsmanretryspend

  - name: RoundsmanSinkFailing
    interval: 1m
    input_series:
      - series: roundsman_sink_failing{sink="s"}
        values: 1x3 stale
      - series: roundsman_sink_failing{instance="b", sink="s"}
        values: _x4 1x5
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundsmanSinkFailing, exp_alerts: []}
      - eval_time: 6m
        alertname: RoundsmanSinkFailing
        exp_alerts:
          - exp_labels: {severity: warning, sink: s}
            exp_annotations:
              summary: Deliveries to s fail.
              runbook_url: docs/runbook.md#roundsmansinkfailing

  - name: RoundsmanStoreFilling
    interval: 1m
    input_series:
      - series: roundsman_store_used_bytes{job="limited"}
        values: 60x4 75x10
      - series: roundsman_store_limit_bytes{job="limited"}
        values: 100x15
      - series: roundsman_store_used_bytes{job="unlimited"}
        values: 75x15
      - series: roundsman_store_limit_bytes{job="unlimited"}
        values: 0x15
    alert_rule_test:
      - {eval_time: 8m, alertname: RoundsmanStoreFilling, exp_alerts: []}
      - eval_time: 12m
        alertname: RoundsmanStoreFilling
        exp_alerts:
          - exp_labels: {severity: critical, job: limited}
            exp_annotations:
              summary: Redis is over 70% full, and refuses submits at 80%.
              runbook_url: docs/runbook.md#roundsmanstorefilling

  - name: RoundsmanOutboxStuck
    interval: 1m
    input_series:
      - series: roundsman_outbox_waiting{sink="s"}
        values: 2x70
      - series: roundsman_outbox_waiting{sink="busy"}
        values: 9x30 0x2 9x40
    alert_rule_test:
      - {eval_time: 55m, alertname: RoundsmanOutboxStuck, exp_alerts: []}
      - eval_time: 65m
        alertname: RoundsmanOutboxStuck
        exp_alerts:
          - exp_labels: {severity: warning, sink: s}
            exp_annotations:
              summary: The outbox of s has not been empty for an hour.
              runbook_url: docs/runbook.md#roundsmanoutboxstuck

  - name: Counters that move to another dispatcher and back are counted once
    interval: 1m
    input_series:
      - series: roundsman_rounds_total{instance="a"}
        values: 100+60x3 stale _x3 580+60x4
      - series: roundsman_rounds_total{instance="b"}
        values: _x4 340+60x3 stale
    promql_expr_test:
      - expr: round(rate(fleet:roundsman_rounds_total[10m]), 0.01)
        eval_time: 11m
        exp_samples: [{labels: "{}", value: 1}]
