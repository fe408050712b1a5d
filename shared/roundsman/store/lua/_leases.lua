-- A lease is the sole right to write a run.

local function shares_money(run)
  return run.ancestors or tenant_cap(run.scope, 'monthly_micros')
end

local function grant_lease(id, run, token, worker)
  run.place, run.token = 'leased', token
  redis.call('HSET', key.run(id), 'place', 'leased', 'token', token, 'owner', worker.name)
  redis.call('HDEL', key.run(id), 'ready')
  redis.call('ZADD', key.due, now + worker.lease_ms, id)
end

-- A worker that knows a run's whole log may begin its next round with no lease. Its token names the
-- log's last write, and its own first write takes the lease, if asking would have told it nothing.
local function is_on_offer(run, token)
  return run.place == 'sent' and run.sends == '1'
    and string.match(token, '^(.*)/') == run.version .. '/' .. run.op
    and not (run.cancel or has_mail(run) or shares_money(run))
end
