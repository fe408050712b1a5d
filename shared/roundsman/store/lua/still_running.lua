#!lua flags=no-writes
-- Says of each of a run's attempts whether it may still be running: it has left no late result, and
-- its worker's process is not known to be gone.
-- Uses _fleet.lua.

local running = {}
for i, attempt in ipairs(args.attempts) do
  local exists = still_counts(heartbeat_of(attempt.worker).expires_ms)
    or still_counts(redis.call('HGET', key.process(attempt.worker), 'exists_until'))
  running[i] = exists and redis.call('HEXISTS', key.late(args.id), attempt.name) == 0
end
return {now, running}
