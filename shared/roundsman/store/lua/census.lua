#!lua flags=allow-oom
-- The fleet's counters and each queue's load, at a cost that does not grow with the runs.
-- One dispatcher at a time is given them, so that a sum over dispatchers is right.

local reporter = read_hash(key.reporter)
if reporter.name ~= args.name and tonumber(reporter.expires_ms or 0) > now then
  return {now, false}
end
redis.call('HSET', key.reporter, 'format', FORMAT, 'name', args.name,
  'expires_ms', now + args.term_ms)
if args.claim_only then return {now, false} end

local slots, busy = capacity()
local names, queues = {}, {}
for queue in pairs(slots) do names[queue] = true end
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do names[queue] = true end
for queue in pairs(names) do
  local queued = redis.call('ZCARD', key.queued(queue))
  queues[#queues + 1] = {queue, queued, slots[queue] or 0, busy[queue] or 0}
end
return {now, {redis.call('HGETALL', key.counters), redis.call('HKEYS', key.manifests), queues}}
