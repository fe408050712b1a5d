# Needs counters.yml. `last_over_time` keeps an alert up while another dispatcher takes over.
groups:
  - name: roundsman-alerts
    rules:
      - alert: RoundsmanNotReporting
        expr: absent(roundsman_reporter == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher reports the fleet's metrics.
          runbook_url: docs/runbook.md#roundsmannotreporting

      - alert: RoundsmanNoWorkers
        expr: |
          max by (job, queue) (last_over_time(roundsman_runs_ready[1m])) > 0
          and max by (job, queue) (last_over_time(roundsman_slots[1m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Runs wait on queue {{ $labels.queue }}, which has no worker.
          runbook_url: docs/runbook.md#roundsmannoworkers

      - alert: RoundsmanQueueSlow
        expr: histogram_quantile(0.95, rate(fleet:roundsman_queue_wait_seconds_bucket[10m])) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs on queue {{ $labels.queue }} wait over a minute for a slot.
          runbook_url: docs/runbook.md#roundsmanqueueslow

      - alert: RoundsmanStoreFilling
        expr: |
          max by (job) (last_over_time(roundsman_store_used_bytes[1m]))
          / (max by (job) (last_over_time(roundsman_store_limit_bytes[1m])) > 0) > 0.7
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Redis is over 70% full, and refuses submits at 80%.
          runbook_url: docs/runbook.md#roundsmanstorefilling

      - alert: RoundsmanTakeovers
        expr: increase(fleet:roundsman_takeovers_total[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Workers keep losing runs of {{ $labels.agent }}.
          runbook_url: docs/runbook.md#roundsmantakeovers

      - alert: RoundsmanReasonRising
        expr: |
          increase(fleet:roundsman_runs_ended_total{
            reason!~"completed|end_turn|user_cancel|review_required"
          }[30m]) >= 5
          and increase(fleet:roundsman_runs_ended_total[30m]) / ignoring (reason) group_left
            sum without (reason) (increase(fleet:roundsman_runs_ended_total[30m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the endings of {{ $labels.agent }} are {{ $labels.reason }}.
          runbook_url: docs/runbook.md#roundsmanreasonrising

      - alert: RoundsmanFatalError
        expr: increase(fleet:roundsman_runs_ended_total{reason="fatal_error"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A run of {{ $labels.agent }} ended with a fatal error.
          runbook_url: docs/runbook.md#roundsmanfatalerror

      - alert: RoundsmanEffectUnknown
        expr: |
          max by (job, agent) (
            last_over_time(roundsman_handoffs_open{reason=~"effect_unknown|user_cancel"}[1m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: A write by {{ $labels.agent }} may or may not have happened.
          runbook_url: docs/runbook.md#roundsmaneffectunknown

      - alert: RoundsmanHandoffStale
        expr: max by (job) (last_over_time(roundsman_oldest_handoff_seconds[1m])) > 86400
        labels: {severity: warning}
        annotations:
          summary: A handoff has waited for over a day.
          runbook_url: docs/runbook.md#roundsmanhandoffstale

      - alert: RoundsmanReviewExpired
        expr: increase(fleet:roundsman_handoffs_resolved_total{resolution="expire"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A review for {{ $labels.agent }} expired undecided.
          runbook_url: docs/runbook.md#roundsmanreviewexpired

      - alert: RoundsmanBreakerOpen
        expr: max by (job, model) (last_over_time(roundsman_breaker_open[1m])) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The breaker of {{ $labels.model }} stays open.
          runbook_url: docs/runbook.md#roundsmanbreakeropen

      - alert: RoundsmanRetrySpend
        expr: |
          increase(fleet:roundsman_spend_usd_total{kind="retry"}[1h]) >= 1
          and increase(fleet:roundsman_spend_usd_total[1h]) / ignoring (kind) group_left
            sum without (kind) (increase(fleet:roundsman_spend_usd_total[1h])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of what {{ $labels.agent }} spends goes on retries.
          runbook_url: docs/runbook.md#roundsmanretryspend

      - alert: RoundsmanSinkFailing
        expr: max by (job, sink) (last_over_time(roundsman_sink_failing[1m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Deliveries to {{ $labels.sink }} fail.
          runbook_url: docs/runbook.md#roundsmansinkfailing

      - alert: RoundsmanOutboxStuck
        expr: max by (job, sink) (last_over_time(roundsman_outbox_waiting[1m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The outbox of {{ $labels.sink }} has not been empty for an hour.
          runbook_url: docs/runbook.md#roundsmanoutboxstuck
