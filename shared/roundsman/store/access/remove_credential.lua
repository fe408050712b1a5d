#!lua flags=allow-oom
-- Removes a tenant's credential for one server, or for all.

local vault = key.vault(args.scope)
if args.server then redis.call('HDEL', vault, args.server) else redis.call('DEL', vault) end
if redis.call('EXISTS', vault) == 0 then redis.call('SREM', key.vaults, args.tenant) end
