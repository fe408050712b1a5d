-- Puts packets in the outboxes of sinks.

local headers = require('runs/headers')

local posting = {}

-- Posts a copy of a packet, as it is now, to each sink of the run's agent.
-- An open handoff holds up every run above it, so their agents' sinks get it too.
function posting.post(run, delivery, json)
  local audiences = {key.subscribers(run.agent)}
  if redis.call('EXISTS', key.summary(delivery)) == 1 then
    for _, above in ipairs(headers.ancestors(run)) do
      audiences[#audiences + 1] = key.subscribers(redis.call('HGET', key.run(above), 'agent'))
    end
  end
  for _, sink in ipairs(redis.call('SUNION', unpack(audiences))) do
    redis.call('HSET', key.deliveries(sink), delivery, json)
    redis.call('ZADD', key.outbox(sink), now, delivery)
    redis.call('SADD', key.sinks_waiting, sink)
    signal(key.delivery_signal)
  end
end

function posting.remove(sink, delivery)
  redis.call('ZREM', key.outbox(sink), delivery)
  redis.call('HDEL', key.deliveries(sink), delivery, delivery .. '/failures')
end

return posting
