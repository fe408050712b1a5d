#!lua
-- Gives a worker the sole right to write a run, if the message is the one that the run waits for.

local run = read_hash(key.run(args.id))
if run.token ~= args.token then
  if run.place ~= 'sent' or tonumber(run.version) ~= args.version then return {now, false} end
  redis.call('HSET', key.run(args.id), 'place', 'leased', 'token', args.token, 'owner', args.owner)
  redis.call('HSET', key.run(args.id), 'waited', now - (run.ready or now))
  redis.call('HDEL', key.run(args.id), 'ready')
  redis.call('ZADD', key.due, now + args.lease_ms, args.id)
end
local header = redis.call('HGETALL', key.run(args.id))
if run.ancestors or tenant_cap(run.scope, 'monthly_micros') then
  header[#header + 1] = 'shares_money'
  header[#header + 1] = 1
end
return {now, header}
