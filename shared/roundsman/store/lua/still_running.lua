#!lua flags=no-writes
-- Says of each of a run's attempts whether it may still be running: it has left no late result, and
-- its worker's process is not known to be gone. A worker that falls silent may only be cut off, so
-- it counts as gone once its watchdog says so, or it has been silent for the attempt's time-out.
-- Uses _fleet.lua.

local running = {}
for i, attempt in ipairs(args.attempts) do
  local heard_until = redis.call('HGET', key.process(attempt.worker), 'exists_until')
  local exists = still_counts(heartbeat_of(attempt.worker).expires_ms)
    or (heard_until and still_counts(heard_until + attempt.timeout_ms))
  running[i] = exists and redis.call('HEXISTS', key.late(args.id), attempt.name) == 0
end
return {now, running}
