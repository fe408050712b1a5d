#!lua flags=allow-oom
-- Tells the fleet that a model call failed, as rate_limit or unavailable.
-- Returns whether the breaker is open.

local breakers = require('breakers/breakers')

local FAILURES_TO_OPEN, OPEN_MS = 5, 60000
local FIRST_SLOW_MS, MAX_SLOW_MS = 1000, 60000

local breaker_key, account_key = key.breaker(args.breaker), key.breaker(args.account)
local breaker, account = read_hash(breaker_key), read_hash(account_key)
if breaker.op == args.op or account.op == args.op then return breaker.open_until ~= nil end

local function slow(id, hash, pause_ms)
  redis.call('HSET', key.breaker(id), 'format', FORMAT, 'op', args.op,
    'slow_until', math.max(now + pause_ms, tonumber(hash.slow_until or 0)))
  redis.call('PEXPIRE', key.breaker(id), breakers.FORGET_MS)
  breakers.relist(id)
end

if args.outcome == 'rate_limit' then
  -- Calls that were refused together count as one.
  local level = tonumber(account.slow_level or 0) + (breakers.is_slowed(account) and 0 or 1)
  local ceiling_ms = math.min(FIRST_SLOW_MS * 2 ^ (level - 1), MAX_SLOW_MS)
  redis.call('HSET', account_key, 'slow_level', level)
  slow(args.account, account, args.retry_after_ms or math.floor(ceiling_ms * (1 + args.jitter) / 2))
  return breaker.open_until ~= nil
end

if breaker.probe == args.token then
  redis.call('HDEL', breaker_key, 'probe', 'probe_run')
  redis.call('HSET', breaker_key, 'open_until', now + OPEN_MS, 'probed', 1)
elseif redis.call('HINCRBY', breaker_key, 'failures', 1) >= FAILURES_TO_OPEN and not breaker.open_until then
  breaker.open_until = now + OPEN_MS
  redis.call('HSET', breaker_key, 'open_until', breaker.open_until, 'opened', now)
  redis.call('HSET', key.breakers, args.breaker, args.model)
  count('breaker_opens|' .. args.model, 1)
end
slow(args.breaker, breaker, args.retry_after_ms or 0)
return breaker.open_until ~= nil
