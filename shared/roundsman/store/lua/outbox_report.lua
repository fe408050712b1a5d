#!lua flags=allow-oom
-- Records an attempt at delivery. Payload: the error, if it failed.
-- The parcel and its sink back off apart, so one that is always refused holds up no others.

local FIRST_PAUSE_MS, MAX_SINK_PAUSE_MS, MAX_PARCEL_PAUSE_MS = 500, 30000, 3600000

local sink, failure = key.sink(args.sink), ARGV[4]
if not redis.call('ZSCORE', key.outbox(args.sink), args.parcel) then return {now} end
count('deliveries|' .. redis.call('HGET', sink, 'label') .. (failure and '|failed' or '|ok'), 1)

if not failure then
  redis.call('ZREM', key.outbox(args.sink), args.parcel)
  redis.call('HDEL', key.parcels(args.sink), args.parcel, args.parcel .. '/failures')
  redis.call('HDEL', sink, 'failures', 'failing_since', 'retry_at', 'error')
  if redis.call('ZCARD', key.outbox(args.sink)) == 0 then redis.call('SREM', key.mail, args.sink) end
  return {now}
end

local function pause_ms(failures, most)
  return math.floor(math.min(FIRST_PAUSE_MS * 2 ^ (failures - 1), most) * (1 + args.jitter) / 2)
end

local tries = redis.call('HINCRBY', key.parcels(args.sink), args.parcel .. '/failures', 1)
redis.call('ZADD', key.outbox(args.sink), now + pause_ms(tries, MAX_PARCEL_PAUSE_MS), args.parcel)
-- Parcels that failed together count as one failure of their sink.
if tonumber(redis.call('HGET', sink, 'retry_at') or 0) <= now then
  local failures = redis.call('HINCRBY', sink, 'failures', 1)
  redis.call('HSET', sink, 'retry_at', now + pause_ms(failures, MAX_SINK_PAUSE_MS))
end
redis.call('HSETNX', sink, 'failing_since', now)
redis.call('HSET', sink, 'error', failure)
return {now}
