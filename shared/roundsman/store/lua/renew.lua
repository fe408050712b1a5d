#!lua flags=allow-oom
-- A worker's heartbeat: renews all its leases, and offers its slots and agents.
-- Answers with the tokens that are lost, those whose run is cancelled and by whom, whether the store
-- still has the worker's manifests, and its room.
-- Uses _leases.lua.
-- Uses _room.lua.

local RELEASE_KEPT_MS = 3600000

local worker = {name = args.worker, lease_ms = args.lease_ms}
local function take_if_on_offer(id, token)
  local run = read_hash(key.run(id))
  if not is_on_offer(run, token) then return false end
  grant_lease(id, run, token, worker)
  return true
end

local lost, cancelled = {}, {}
for token, id in pairs(args.leases) do
  local run = redis.call('HMGET', key.run(id), 'token', 'cancel')
  if run[1] == token then
    redis.call('ZADD', key.due, now + args.lease_ms, id)
    if run[2] then cancelled[#cancelled + 1] = {token, run[2]} end
  elseif not take_if_on_offer(id, token) then
    lost[#lost + 1] = token
  end
end

local before = redis.call('HGET', key.workers, args.worker)
if not before or cjson.decode(before).slots < args.slots then signal(key.wake) end
redis.call('HSET', key.workers, args.worker, cjson.encode({
  format = FORMAT, queues = args.queues, agents = args.agents,
  slots = args.slots, busy = args.busy, lease_ms = args.lease_ms, expires_ms = now + args.lease_ms,
}))

if args.is_broker then redis.call('SET', key.is_broker, 1) else redis.call('DEL', key.is_broker) end

local known = not args.release or redis.call('PEXPIRE', key.release(args.release), RELEASE_KEPT_MS) == 1
for _, agent in ipairs(args.agents) do
  if args.whole[agent] then redis.call('ZADD', key.offered, now, agent) end
  known = known and redis.call('HEXISTS', key.manifests, agent) == 1
end
note_memory(args.memory)
return {now, lost, cancelled, known, read_room()}
