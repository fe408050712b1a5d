#!lua flags=allow-oom
-- The state of the whole fleet, at a cost that does not grow with the runs.
-- Uses _fleet.lua.

local slots, busy = capacity()
local queued, queues = read_hash(key.queues), {}
for queue in pairs(slots) do queued[queue] = queued[queue] or 0 end
for queue, waiting in pairs(queued) do
  if not string.find(queue, '^host%.') then
    queues[#queues + 1] = {queue, tonumber(waiting), slots[queue] or 0, busy[queue] or 0}
  end
end

local breakers = {}
for gate, model in pairs(read_hash(key.gates)) do
  local open = redis.call('HEXISTS', key.gate(gate), 'open_until')
  breakers[#breakers + 1] = {model, open}
end

local sinks = {}
for _, id in ipairs(redis.call('SMEMBERS', key.sinks)) do
  local sink = redis.call('HMGET', key.sink(id), 'label', 'failing_since', 'error')
  local waiting = redis.call('ZCARD', key.outbox(id))
  sinks[#sinks + 1] = {sink[1], id, waiting, tonumber(sink[2]) or false, sink[3]}
end

local workers = {}
for worker in pairs(heartbeats()) do
  workers[#workers + 1] = {worker, redis.call('HGET', key.workers, worker)}
end

local oldest = redis.call('ZRANGE', key.handoffs('*:all'), 0, 0, 'WITHSCORES')[2]

return {now,
  redis.call('HGETALL', key.counters),
  redis.call('HKEYS', key.manifests),
  queues,
  workers,
  breakers,
  tonumber(redis.call('HGET', key.reporter, 'expires_ms') or 0) > now,
  sinks,
  oldest and math.max(0, now - oldest) or 0,
  tonumber(redis.call('HGET', key.room, 'held') or 0),
}
