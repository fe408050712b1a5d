#!lua flags=allow-oom
-- Returns the deliveries that are due. Each falls due again, unless its taker reports in time.
-- A failing sink gets one delivery at a time, so a dead receiver costs the same however many wait.

local PROBE_CHOICES = 32

-- One that has never failed, if possible, or those that are always refused would starve the rest.
local function probe(id)
  local due = redis.call('ZRANGE', key.outbox(id), now, '-inf', 'BYSCORE', 'REV',
    'LIMIT', 0, PROBE_CHOICES)
  for _, delivery in ipairs(due) do
    if redis.call('HEXISTS', key.deliveries(id), delivery .. '/failures') == 0 then return {delivery} end
  end
  return redis.call('ZRANGE', key.outbox(id), '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)
end

local taken, skip = {}, {}
for _, id in ipairs(args.skip) do skip[id] = true end
for _, id in ipairs(redis.call('SMEMBERS', key.sinks_waiting)) do
  local sink = read_hash(key.sink(id))
  if not skip[id] and tonumber(sink.retry_at or 0) <= now then
    local due = sink.failures and probe(id)
      or redis.call('ZRANGE', key.outbox(id), '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
    for _, delivery in ipairs(due) do
      redis.call('ZADD', key.outbox(id), now + args.hold_ms, delivery)
      local json, group, more = unpack(
        redis.call('HMGET', key.deliveries(id), delivery, delivery .. '/group', delivery .. '/more'))
      taken[#taken + 1] = reply{
        sink_id = id, sink = sink.sink, id = delivery, packet_json = json, group = group, more = more,
        open_in_group = group and redis.call('ZCARD', key.handoffs('*:group:' .. group)),
        is_open = group and redis.call('EXISTS', key.summary(delivery)),
      }
    end
  end
end
return taken
