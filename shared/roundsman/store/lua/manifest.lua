#!lua flags=no-writes
-- Reads the manifest of an agent.

return {now, redis.call('HGET', key.manifests, args.agent)}
