#!lua flags=no-writes
-- Returns those of a run's attempts that may still be running: they have left no late result, and
-- their worker's process is not known to be gone.

local workers = require('fleet/workers')

local running = {}
for _, attempt in ipairs(args.attempts) do
  local has_ended = redis.call('HEXISTS', key.late(args.id), attempt.name) == 1
  if not has_ended and workers.may_exist(attempt.worker, attempt.timeout_ms) then
    running[#running + 1] = attempt.name
  end
end
return running
