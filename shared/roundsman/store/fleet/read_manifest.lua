#!lua flags=no-writes
-- Reads an agent's manifest. It is a script so that a client learns the store's time before it submits.

return redis.call('HGET', key.manifests, args.agent) or ''
