#!lua flags=allow-oom
-- Gives up a lease with nothing written, for a run that this worker cannot serve.
-- The pause grows, so that a run which no worker can serve does not keep them busy.
-- Uses _leases.lua.
-- Uses _queues.lua.

local FIRST_PAUSE_MS, MAX_PAUSE_MS = 50, 30000

local run = read_hash(key.run(args.id))
if run.token == args.token or is_on_offer(run, args.token) then
  vacate(args.id, run, 'waiting')
  set_due(args.id, run, now + math.min(FIRST_PAUSE_MS * 2 ^ (run.sends - 1), MAX_PAUSE_MS))
  signal(key.wake)
end
return {now}
