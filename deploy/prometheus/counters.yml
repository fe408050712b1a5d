# The dispatcher that reports can change, and the counters move with it. A rate for each instance
# would then miss some growth or count it twice, so alerts and the dashboard read these instead.
groups:
  - name: roundsman-counters
    rules:
      - record: fleet:roundsman_runs_ended_total
        expr: max by (job, agent, reason) (last_over_time(roundsman_runs_ended_total[2m]))
      - record: fleet:roundsman_handoffs_resolved_total
        expr: max by (job, agent, reason, resolution) (last_over_time(roundsman_handoffs_resolved_total[2m]))
      - record: fleet:roundsman_rounds_total
        expr: max by (job, agent) (last_over_time(roundsman_rounds_total[2m]))
      - record: fleet:roundsman_spend_usd_total
        expr: max by (job, agent, kind) (last_over_time(roundsman_spend_usd_total[2m]))
      - record: fleet:roundsman_tokens_total
        expr: max by (job, agent, kind) (last_over_time(roundsman_tokens_total[2m]))
      - record: fleet:roundsman_tool_attempts_total
        expr: max by (job, agent, tool, outcome) (last_over_time(roundsman_tool_attempts_total[2m]))
      - record: fleet:roundsman_takeovers_total
        expr: max by (job, agent) (last_over_time(roundsman_takeovers_total[2m]))
      - record: fleet:roundsman_deliveries_total
        expr: max by (job, sink, outcome) (last_over_time(roundsman_deliveries_total[2m]))
      - record: fleet:roundsman_queue_wait_seconds_bucket
        expr: max by (job, queue, le) (last_over_time(roundsman_queue_wait_seconds_bucket[2m]))
      - record: fleet:roundsman_round_seconds_bucket
        expr: max by (job, agent, le) (last_over_time(roundsman_round_seconds_bucket[2m]))
      - record: fleet:roundsman_first_token_seconds_bucket
        expr: max by (job, agent, le) (last_over_time(roundsman_first_token_seconds_bucket[2m]))
