#!lua flags=allow-oom
-- Tells the fleet how a model call went: ok, rate_limit or unavailable.
-- Answers whether the breaker is open.

local FAILURES_TO_OPEN, OPEN_MS = 5, 60000
local FIRST_SLOW_MS, MAX_SLOW_MS = 1000, 60000
local FORGET_MS = 86400000

local name = key.gate(args.gate)
local gate = read_hash(name)
local slowed = tonumber(gate.slow_until or 0) > now
if gate.op == args.op then return {now, gate.open_until ~= nil} end

if args.outcome == 'ok' then
  -- A call that began before a rate limit says nothing about that limit.
  if slowed then
    redis.call('HDEL', name, 'failures', 'open_until', 'probe', 'probe_run', 'probed')
  elseif next(gate) then
    redis.call('DEL', name)
  end
  return {now, false}
end

local pause_ms = args.retry_after_ms or 0
if args.outcome == 'rate_limit' then
  -- Calls that were refused together count as one.
  local level = tonumber(gate.slow_level or 0) + (slowed and 0 or 1)
  local ceiling_ms = math.min(FIRST_SLOW_MS * 2 ^ (level - 1), MAX_SLOW_MS)
  pause_ms = args.retry_after_ms or math.floor(ceiling_ms * (1 + args.jitter) / 2)
  redis.call('HSET', name, 'slow_level', level)
elseif gate.probe == args.token then
  redis.call('HDEL', name, 'probe', 'probe_run')
  redis.call('HSET', name, 'open_until', now + OPEN_MS, 'probed', 1)
elseif redis.call('HINCRBY', name, 'failures', 1) >= FAILURES_TO_OPEN and not gate.open_until then
  gate.open_until = now + OPEN_MS
  redis.call('HSET', name, 'open_until', gate.open_until)
  redis.call('HSET', key.gates, args.gate, args.model)
  count('breaker_opens|' .. args.model, 1)
end
redis.call('HSET', name, 'format', FORMAT, 'op', args.op,
  'slow_until', math.max(now + pause_ms, tonumber(gate.slow_until or 0)))
redis.call('PEXPIRE', name, FORGET_MS)
return {now, gate.open_until ~= nil}
