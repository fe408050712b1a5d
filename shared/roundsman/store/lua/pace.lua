#!lua flags=allow-oom
-- Counts a model call against the fleet's limits for any 60 s, if it fits in them.
-- Else answers with a time to ask again. Those times are spread out, so that waiters do not stampede.
-- With args.used, it corrects an earlier call's tokens instead.

local MINUTE_MS = 60000

local calls, weights = key.calls(args.gate), key.weights(args.gate)

local function weigh(call, tokens)
  local before = tonumber(redis.call('HGET', weights, call) or 0)
  redis.call('HINCRBY', weights, 'total', tokens - before)
  if tokens > 0 then redis.call('HSET', weights, call, tokens) else redis.call('HDEL', weights, call) end
end

for _, old in ipairs(redis.call('ZRANGE', calls, '-inf', now - MINUTE_MS, 'BYSCORE')) do
  weigh(old, 0)
  redis.call('ZREM', calls, old)
end

if redis.call('ZSCORE', calls, args.call) then
  if args.used then weigh(args.call, args.used) end
  return {now, false}
end
if args.used then return {now, false} end

local made = redis.call('ZCARD', calls)
local tokens = tonumber(redis.call('HGET', weights, 'total') or 0) + args.tokens
-- A call that is over the token limit by itself goes alone.
if made > 0 and (made >= (args.rpm or math.huge) or tokens > (args.tpm or math.huge)) then
  local oldest = tonumber(redis.call('ZRANGE', calls, 0, 0, 'WITHSCORES')[2])
  local at = math.max(oldest + MINUTE_MS, tonumber(redis.call('HGET', weights, 'next') or 0))
  local share = math.max(1 / (args.rpm or math.huge), args.tokens / (args.tpm or math.huge))
  redis.call('HSET', weights, 'next', at + math.floor(MINUTE_MS * math.min(1, share)))
  return {now, at}
end

redis.call('ZADD', calls, now, args.call)
weigh(args.call, args.tokens)
return {now, false}
