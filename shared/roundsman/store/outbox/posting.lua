-- Puts packets, and notices of waits, in the outboxes of sinks.

local headers = require('runs/headers')
local messages = require('outbox/messages')

local posting = {}

-- The sinks of the run's agent, by id. `topic` is before its name in the key of its subscribers.
local function sinks_of(run, topic, with_ancestors)
  local audiences, sinks = {key.subscribers(topic .. run.agent)}, {}
  for _, above in ipairs(with_ancestors and headers.ancestors(run) or {}) do
    audiences[#audiences + 1] = key.subscribers(topic .. redis.call('HGET', key.run(above), 'agent'))
  end
  for _, id in ipairs(redis.call('SUNION', unpack(audiences))) do
    sinks[id] = cjson.decode(redis.call('HGET', key.sink(id), 'sink'))
  end
  return sinks
end

local function put(sink, delivery, json, due)
  if not due then return end
  redis.call('HSET', key.deliveries(sink), delivery, json)
  redis.call('ZADD', key.outbox(sink), due, delivery)
  redis.call('SADD', key.sinks_waiting, sink)
  signal(key.delivery_signal)
end

local function wants(sink, packet)
  local is_for_people = sink.kind == 'notify'
  if is_for_people and packet.delivery ~= packet.id then return false end  -- its handoff has closed
  if type(sink.reasons) ~= 'table' then return packet.open or not is_for_people end
  for _, reason in ipairs(sink.reasons) do
    if reason == packet.reason then return true end
  end
  return false
end

-- Posts a copy of a packet, as it is now, to each sink of the run's agent that wants it.
-- An open handoff holds up every run above it, so their agents' sinks get it too.
function posting.post(run, packet, json)
  for id, sink in pairs(sinks_of(run, '', redis.call('EXISTS', key.summary(packet.delivery)) == 1)) do
    if wants(sink, packet) then
      put(id, packet.delivery, json, sink.kind ~= 'notify' and now or messages.due(id, run, packet))
    end
  end
end

-- Announces a wait. The run's inbox names the delivery, so that an erasure can find it.
function posting.post_notice(run, delivery, json)
  for id, sink in pairs(sinks_of(run, 'waits:', true)) do
    if sink.kind ~= 'notify' then
      put(id, delivery, json, now)
    elseif cjson.decode(json).kind == 'question' then
      put(id, delivery, json, messages.due(id, run, {id = delivery, reason = 'waiting'}))
    end
    redis.call('HSET', key.inbox(run.id), 'notice:' .. delivery, 1)
  end
end

function posting.notices_of(run)
  local deliveries = {}
  for _, field in ipairs(redis.call('HKEYS', key.inbox(run.id))) do
    deliveries[#deliveries + 1] = string.match(field, '^notice:(.*)')
  end
  return deliveries
end

function posting.remove(sink, delivery)
  redis.call('ZREM', key.outbox(sink), delivery)
  redis.call('HDEL', key.deliveries(sink), delivery, delivery .. '/failures', delivery .. '/group', delivery .. '/more')
end

-- Removes a delivery about a run that is being erased.
function posting.withdraw(sink, run, delivery)
  local due = redis.call('ZSCORE', key.outbox(sink), delivery)
  local id, json = messages.replacement(sink, run, delivery)
  if id then put(sink, id, json, due) end
  posting.remove(sink, delivery)
end

return posting
