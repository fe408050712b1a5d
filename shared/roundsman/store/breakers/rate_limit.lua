#!lua flags=allow-oom
-- Counts a model call against its credential's limits for any 60 s, if it fits in them.
-- Otherwise it returns a time to ask again. Those times are spread out, so that waiters do not stampede.
-- With args.used, it corrects an earlier call's tokens instead.
-- A batch leaves part of each limit to other runs, and gives way to any of them that is waiting.

local MINUTE_MS, SECOND_MS = 60000, 1000
local share, line = 1, 'next'
if args.in_batch then share, line = 0.9, 'next_in_batch' end

local calls, weights = key.rate_calls(args.account), key.rate_tokens(args.account)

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
  if args.used then weigh(args.call, args.used) else redis.call('ZADD', calls, now, args.call) end
  return 0
end
if args.used then return 0 end

local function made_at(place)
  return tonumber(redis.call('ZRANGE', calls, place, place, 'WITHSCORES')[2])
end

-- Waiters line up for a minute at most, so that those who have left delay nobody for long.
local function line_up(first_at, gap_ms)
  local at = tonumber(redis.call('HGET', weights, line) or 0)
  if at < first_at or at > first_at + MINUTE_MS then at = first_at end
  redis.call('HSET', weights, line, at + math.ceil(gap_ms))
  if not args.in_batch then redis.call('HSET', weights, 'kept_until', at + SECOND_MS) end
  return at
end

local kept_until = args.in_batch and tonumber(redis.call('HGET', weights, 'kept_until') or 0)
if kept_until and kept_until > now then return kept_until end

local made = redis.call('ZCARD', calls)
if args.rpm and made >= args.rpm * share then
  return line_up(made_at(0) + MINUTE_MS, MINUTE_MS / args.rpm)
end
local tokens = tonumber(redis.call('HGET', weights, 'total') or 0) + args.tokens
-- A call that is over the token limit by itself goes alone.
if args.tpm and tokens > args.tpm * share and made > 0 then
  -- Calls in flight count at their worst, so room may come as soon as they end.
  local soon = now + math.max(SECOND_MS, now - made_at(-1))
  local gap_ms = math.min(SECOND_MS, MINUTE_MS * args.tokens / args.tpm)
  return line_up(math.min(soon, made_at(0) + MINUTE_MS), gap_ms)
end

redis.call('ZADD', calls, now, args.call)
weigh(args.call, args.tokens)
for _, name in ipairs({calls, weights}) do redis.call('PEXPIRE', name, 10 * MINUTE_MS) end
return 0
