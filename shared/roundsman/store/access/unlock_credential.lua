#!lua flags=allow-oom
-- Gives up the right to refresh a credential.

local lock = key.refreshing(args.lock)
if redis.call('GET', lock) == args.holder then redis.call('DEL', lock) end
