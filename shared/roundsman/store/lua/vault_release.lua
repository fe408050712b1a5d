#!lua flags=allow-oom
-- Gives up the right to refresh an entry.

local lock = key.refreshing(args.lock)
if redis.call('GET', lock) == args.claim then redis.call('DEL', lock) end
return {now}
