#!lua flags=allow-oom
-- Gives one caller the right to refresh an entry, if it still stands. Payload: the entry.

local lock = key.refreshing(args.lock)
if redis.call('HGET', key.vault(args.scope), args.server) ~= ARGV[4] then return {now, false} end
redis.call('SET', lock, args.claim, 'NX', 'PX', args.for_ms)
return {now, redis.call('GET', lock) == args.claim}
