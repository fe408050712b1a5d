#!lua flags=allow-oom
-- Forgets a token. Returns whether there was one.

local hash = redis.call('HGET', key.token_names, args.name)
if not hash then return false end
redis.call('HDEL', key.tokens, hash)
redis.call('HDEL', key.token_names, args.name)
return true
