#!lua flags=allow-oom
-- Gives one caller the right to refresh a credential, if it still stands. Payload: the credential.

local lock = key.refreshing(args.lock)
if redis.call('HGET', key.vault(args.scope), args.server) ~= next_payload() then return false end
redis.call('SET', lock, args.holder, 'NX', 'PX', args.for_ms)
return redis.call('GET', lock) == args.holder
