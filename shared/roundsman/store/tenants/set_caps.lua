#!lua flags=allow-oom
-- Sets some of a tenant's caps. The scope `*` has the defaults.

local queues = require('schedule/queues')

for cap, value in pairs(args.caps) do
  if value == 'default' then
    redis.call('HDEL', key.tenant(args.scope), cap)
  else
    redis.call('HSET', key.tenant(args.scope), cap, value)
  end
end
redis.call('HSET', key.tenant(args.scope), 'format', FORMAT)
redis.call('SADD', key.capped, args.tenant)

for _, scope in ipairs(redis.call('SMEMBERS', key.ever_parked)) do queues.unpark(scope) end
redis.call('DEL', key.ever_parked)
signal(key.wake)
