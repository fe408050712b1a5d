#!lua flags=allow-oom
-- Stores a credential. Payloads: the credential; then, after a refresh, the one that must still stand,
-- so that a refresh undoes no removal and overwrites nothing newer.

local vault, credential, replaced = key.vault(args.scope), next_payload(), next_payload()
if replaced and redis.call('HGET', vault, args.server) ~= replaced then return end
redis.call('HSET', vault, args.server, credential)
redis.call('SADD', key.vaults, args.tenant)
