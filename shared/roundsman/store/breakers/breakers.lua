-- An outage is an endpoint's, and a rate limit is one credential's. So a call has two hashes, which
-- `breaker` and `account` name.

local breakers = {FORGET_MS = 86400000}

function breakers.is_slowed(hash)
  return tonumber(hash.slow_until or 0) > now
end

-- A probe is out for as long as its run keeps the lease, so a dead worker blocks nobody.
function breakers.is_probed(hash)
  return hash.probe and redis.call('HGET', key.run(hash.probe_run), 'token') == hash.probe
end

-- Keeps the list of pauses in step with a hash that has changed.
function breakers.relist(id)
  local hash = read_hash(key.breaker(id))
  redis.call('ZADD', key.paused, hash.open_until and now + breakers.FORGET_MS or hash.slow_until or 0, id)
  redis.call('ZREMRANGEBYSCORE', key.paused, '-inf', now)
end

function breakers.is_any_paused()
  return redis.call('ZCOUNT', key.paused, '(' .. now, '+inf') > 0
end

-- A model has answered. A call that began before a pause was asked for says nothing about that pause.
function breakers.note_answer(call)
  local breaker_key, account_key = key.breaker(call.breaker), key.breaker(call.account)
  if redis.call('EXISTS', breaker_key, account_key) == 0 then return end
  if breakers.is_slowed(read_hash(breaker_key)) then
    redis.call('HDEL', breaker_key, 'failures', 'opened', 'open_until', 'probe', 'probe_run', 'probed')
  else
    redis.call('DEL', breaker_key)
  end
  breakers.relist(call.breaker)
  if not breakers.is_slowed(read_hash(account_key)) then redis.call('DEL', account_key) end
end

return breakers
