#!lua flags=allow-oom
-- Asks whether a model may be called now. After an open breaker's pause, one caller is the probe.

local breakers = require('breakers/breakers')

local PROBE_POLL_MS = 2000

local breaker = read_hash(key.breaker(args.breaker))

local function answer(wait_until)
  return reply{
    wait_until_ms = wait_until,
    is_open = breaker.open_until ~= nil,
    probe_failed = breaker.probed ~= nil,
  }
end

local limited_until = redis.call('HGET', key.breaker(args.account), 'slow_until')
local wait_until = math.max(
  tonumber(breaker.open_until or 0), tonumber(breaker.slow_until or 0), tonumber(limited_until or 0))
if wait_until > now then return answer(wait_until) end

if breaker.open_until and breaker.probe ~= args.token then
  if breakers.is_probed(breaker) then return answer(now + PROBE_POLL_MS) end
  redis.call('HSET', key.breaker(args.breaker), 'probe', args.token, 'probe_run', args.id)
end
return answer(false)
