-- Puts packets, and notices of waits, in the outboxes of sinks.

local headers = require('runs/headers')

local posting = {}

-- `topic` is before the agent's name in the key of its subscribers.
local function post(run, topic, with_ancestors, delivery, json)
  local audiences = {key.subscribers(topic .. run.agent)}
  for _, above in ipairs(with_ancestors and headers.ancestors(run) or {}) do
    audiences[#audiences + 1] = key.subscribers(topic .. redis.call('HGET', key.run(above), 'agent'))
  end
  local sinks = redis.call('SUNION', unpack(audiences))
  for _, sink in ipairs(sinks) do
    redis.call('HSET', key.deliveries(sink), delivery, json)
    redis.call('ZADD', key.outbox(sink), now, delivery)
    redis.call('SADD', key.sinks_waiting, sink)
    signal(key.delivery_signal)
  end
  return #sinks > 0
end

-- Posts a copy of a packet, as it is now, to each sink of the run's agent.
-- An open handoff holds up every run above it, so their agents' sinks get it too.
function posting.post(run, delivery, json)
  post(run, '', redis.call('EXISTS', key.summary(delivery)) == 1, delivery, json)
end

-- Announces a wait. The run's inbox names the delivery, so that an erasure can find it.
function posting.post_notice(run, delivery, json)
  if post(run, 'waits:', true, delivery, json) then redis.call('HSET', key.inbox(run.id), 'notice:' .. delivery, 1) end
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
  redis.call('HDEL', key.deliveries(sink), delivery, delivery .. '/failures')
end

return posting
