#!lua flags=no-writes
-- Reads the manifest of an agent, with its hash.

local manifest = redis.call('HGET', key.manifests, args.agent)
return manifest and {now, manifest, redis.sha1hex(manifest)} or {now}
