#!lua
-- Gives a worker the sole right to write a run, if the message is the one that the run waits for.

local run = redis.call('HMGET', key.run(args.id), 'token', 'place', 'version', 'ready', 'scope', 'ancestors')
local token, place, version, ready, scope, ancestors = unpack(run)
if token ~= args.token then
  if place ~= 'sent' or tonumber(version) ~= args.version then return {now, false} end
  redis.call('HSET', key.run(args.id), 'place', 'leased', 'token', args.token, 'owner', args.owner,
    'waited', now - (ready or now))
  redis.call('HDEL', key.run(args.id), 'ready')
  redis.call('ZADD', key.due, now + args.lease_ms, args.id)
end
local header = redis.call('HGETALL', key.run(args.id))
if ancestors or tenant_cap(scope, 'monthly_micros') then
  header[#header + 1] = 'shares_money'
  header[#header + 1] = 1
end
return {now, header}
