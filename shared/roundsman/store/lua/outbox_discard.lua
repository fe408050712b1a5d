#!lua flags=allow-oom
-- Gives up on all that waits for one sink. Answers with how many parcels that was.

local waiting = redis.call('ZCARD', key.outbox(args.sink))
redis.call('UNLINK', key.outbox(args.sink), key.parcels(args.sink))
redis.call('HDEL', key.sink(args.sink), 'failures', 'failing_since', 'retry_at', 'error')
redis.call('SREM', key.mail, args.sink)
return {now, waiting}
