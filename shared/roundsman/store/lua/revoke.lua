#!lua flags=allow-oom
-- Takes a run's lease away, for when no worker is running.
-- Uses _queues.lua.

local run = read_hash(key.run(args.id))
if run.place == 'leased' then vacate(args.id, run, 'waiting') end
return {now}
