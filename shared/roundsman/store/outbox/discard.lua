#!lua flags=allow-oom
-- Gives up on all that waits for one sink, and forgets the sink if no agent names it.
-- Returns how many deliveries were dropped.

local waiting = redis.call('ZCARD', key.outbox(args.sink))
redis.call('UNLINK', key.outbox(args.sink), key.deliveries(args.sink))
redis.call('HDEL', key.sink(args.sink), 'failures', 'failing_since', 'retry_at', 'error')
redis.call('SREM', key.sinks_waiting, args.sink)

for _, agent in ipairs(redis.call('HKEYS', key.manifests)) do
  if redis.call('SISMEMBER', key.subscribers(agent), args.sink) == 1 then return waiting end
end
redis.call('SREM', key.sinks, args.sink)
redis.call('DEL', key.sink(args.sink))
return waiting
