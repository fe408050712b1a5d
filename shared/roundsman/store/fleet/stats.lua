#!lua flags=allow-oom
-- Reads the state of the whole fleet, at a cost that does not grow with the number of runs.

local breakers = require('breakers/breakers')
local capacity = require('fleet/capacity')
local queues = require('schedule/queues')
local workers = require('fleet/workers')

local TIME_TO_PROBE_MS = 5000

local slots, busy = workers.slots()
local queued, loads = read_hash(key.queues), {}
for queue in pairs(slots) do queued[queue] = queued[queue] or 0 end
for queue, waiting in pairs(queued) do
  if not queues.is_temporary(queue) then
    loads[#loads + 1] = {queue, waiting, slots[queue] or 0, busy[queue] or 0}
  end
end

local function state_of(breaker)
  if not breaker.open_until then return 'closed' end
  local holds_calls = now < breaker.open_until + TIME_TO_PROBE_MS or breakers.is_probed(breaker)
  return holds_calls and 'open' or 'idle'
end

local health = {}
for id, model in pairs(read_hash(key.breakers)) do
  local breaker = read_hash(key.breaker(id))
  health[#health + 1] = {model, state_of(breaker), breaker.opened or false}
end

local sinks = {}
for _, id in ipairs(redis.call('SMEMBERS', key.sinks)) do
  local label, failing_since, failure = unpack(redis.call('HMGET', key.sink(id), 'label', 'failing_since', 'error'))
  sinks[#sinks + 1] = {label, id, redis.call('ZCARD', key.outbox(id)), failing_since, failure}
end

local beats = {}
for worker, beat in pairs(workers.live()) do
  beats[#beats + 1] = {worker, beat.queues, beat.agents, beat.slots, beat.busy}
end

local oldest = redis.call('ZRANGE', key.handoffs('*:all'), 0, 0, 'WITHSCORES')[2]

return reply{
  counters = redis.call('HGETALL', key.counters),
  agents = redis.call('HKEYS', key.manifests),
  queues = loads,
  workers = beats,
  breaker_health = health,
  has_dispatcher = tonumber(redis.call('HGET', key.reporter, 'expires_ms') or 0) > now,
  sinks = sinks,
  oldest_handoff_ms = oldest and math.max(0, now - oldest),
  memory = capacity.as_reply(capacity.read()),
}
