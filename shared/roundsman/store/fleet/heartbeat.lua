#!lua flags=allow-oom
-- A worker's heartbeat: renews all its leases, and offers its slots and agents.

local capacity = require('fleet/capacity')
local schedules = require('cron/schedules')
local workers = require('fleet/workers')

local RELEASE_KEPT_MS = 3600000

local lost, cancelled = {}, {}
for token, id in pairs(args.leases) do
  local holder, cancelled_by = unpack(redis.call('HMGET', key.run(id), 'token', 'cancel'))
  if holder == token then
    redis.call('ZADD', key.due, now + args.lease_ms, id)
    if cancelled_by then cancelled[#cancelled + 1] = {token, cancelled_by} end
  else
    lost[#lost + 1] = token
  end
end

local last = workers.heartbeat_of(args.worker)
if last.slots < args.slots then signal(key.wake) end
if args.release and (last.expires_ms <= now or last.release ~= args.release) then schedules.welcome(args.release) end
redis.call('HSET', key.workers, args.worker, cjson.encode({
  format = FORMAT, queues = args.queues, agents = args.agents, release = args.release,
  slots = args.slots, busy = args.busy, lease_ms = args.lease_ms, expires_ms = now + args.lease_ms,
}))

local is_registered = not args.release
  or redis.call('PEXPIRE', key.release(args.release), RELEASE_KEPT_MS) == 1
for _, agent in ipairs(args.agents) do
  is_registered = is_registered and redis.call('HEXISTS', key.manifests, agent) == 1
end
for _, agent in ipairs(args.whole_agents) do redis.call('ZADD', key.agents_seen, now, agent) end

capacity.report(args.measured)
return reply{
  lost = lost,
  cancelled = cancelled,
  is_registered = is_registered,
  memory = capacity.as_reply(capacity.read()),
}
