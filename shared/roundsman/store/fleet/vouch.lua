#!lua flags=allow-oom
-- Notes that a worker's process exists. If it is running, and not stopped, its leases are spared
-- although its own heartbeat is late.

local PROCESS_KEPT_MS = 86400000

local process = key.process(args.worker)
redis.call('HSET', process, 'format', FORMAT, 'exists_until', now + args.for_ms)
if args.is_running then redis.call('HSET', process, 'spared_until', now + args.for_ms) end
redis.call('PEXPIRE', process, PROCESS_KEPT_MS)
