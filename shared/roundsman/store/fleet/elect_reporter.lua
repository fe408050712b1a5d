#!lua flags=allow-oom
-- Elects the one dispatcher that reports the fleet's metrics, so that a sum over all is right.

local reporter = read_hash(key.reporter)
if reporter.name ~= args.name and tonumber(reporter.expires_ms or 0) > now then
  return false
end
redis.call('HSET', key.reporter, 'format', FORMAT, 'name', args.name,
  'expires_ms', now + args.term_ms)
return true
