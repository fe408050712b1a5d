#!lua flags=allow-oom
-- Stores a credential. Payloads: the entry; then, after a refresh, the entry that must still stand,
-- so that a refresh undoes no removal and overwrites nothing newer.

local vault = key.vault(args.scope)
if ARGV[5] and redis.call('HGET', vault, args.server) ~= ARGV[5] then return {now} end
redis.call('HSET', vault, args.server, ARGV[4])
redis.call('SADD', key.vaults, args.tenant)
return {now}
