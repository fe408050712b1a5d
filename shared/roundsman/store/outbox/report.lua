#!lua flags=allow-oom
-- Records an attempt at delivery.
-- The delivery and its sink back off apart, so one that is always refused holds up no others.

local posting = require('outbox/posting')

local FIRST_PAUSE_MS, MAX_SINK_PAUSE_MS, MAX_DELIVERY_PAUSE_MS = 500, 30000, 3600000

local sink, failure = key.sink(args.sink), args.failure
if not redis.call('ZSCORE', key.outbox(args.sink), args.delivery) then return end
count('deliveries|' .. redis.call('HGET', sink, 'label') .. (failure and '|failed' or '|ok'), 1)

if not failure then
  posting.remove(args.sink, args.delivery)
  redis.call('HDEL', sink, 'failures', 'failing_since', 'retry_at', 'error')
  if redis.call('ZCARD', key.outbox(args.sink)) == 0 then redis.call('SREM', key.sinks_waiting, args.sink) end
  return
end

local function pause_ms(failures, most)
  return math.floor(math.min(FIRST_PAUSE_MS * 2 ^ (failures - 1), most) * (1 + args.jitter) / 2)
end

local tries = redis.call('HINCRBY', key.deliveries(args.sink), args.delivery .. '/failures', 1)
redis.call('ZADD', key.outbox(args.sink), now + pause_ms(tries, MAX_DELIVERY_PAUSE_MS), args.delivery)
-- Deliveries that failed together count as one failure of their sink.
if tonumber(redis.call('HGET', sink, 'retry_at') or 0) <= now then
  local failures = redis.call('HINCRBY', sink, 'failures', 1)
  redis.call('HSET', sink, 'retry_at', now + pause_ms(failures, MAX_SINK_PAUSE_MS))
end
redis.call('HSETNX', sink, 'failing_since', now)
redis.call('HSET', sink, 'error', failure)
