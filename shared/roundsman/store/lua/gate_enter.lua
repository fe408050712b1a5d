#!lua flags=allow-oom
-- Asks whether a model may be called now. After an open breaker's pause, one caller is the probe.
-- Answers with the time to ask again (or none, to go ahead), whether the breaker is open, and
-- whether a probe has failed.
-- Uses _leases.lua.

local PROBE_POLL_MS = 2000

local gate = read_hash(key.gate(args.gate))
local open, probed = gate.open_until ~= nil, gate.probed ~= nil
local limited_until = redis.call('HGET', key.gate(args.account), 'slow_until')
local wait_until = math.max(
  tonumber(gate.open_until or 0), tonumber(gate.slow_until or 0), tonumber(limited_until or 0))
if wait_until > now then return {now, wait_until, open, probed} end

if open and gate.probe ~= args.token then
  -- The probe is out for as long as its run keeps the lease, so a dead worker blocks nobody.
  local prober = gate.probe and read_hash(key.run(gate.probe_run))
  if prober and (prober.token == gate.probe or is_on_offer(prober, gate.probe)) then
    return {now, now + PROBE_POLL_MS, open, probed}
  end
  redis.call('HSET', key.gate(args.gate), 'probe', args.token, 'probe_run', args.id)
end
return {now, false, open, probed}
