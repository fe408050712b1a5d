#!lua flags=allow-oom
-- Stores a token under a name that is free. Payload: the token.

redis.call('HSETNX', key.token_names, args.name, args.hash)
if redis.call('HGET', key.token_names, args.name) ~= args.hash then return false end
redis.call('HSET', key.tokens, args.hash, next_payload())
return true
