#!lua flags=allow-oom
-- Returns finished runs that are due to be archived. Each falls due again, unless it is evicted.

local HOLD_MS, UNARCHIVED_STAY_MS = 60000, 600000

redis.call('SADD', key.archives, args.url)

local taken = {}
local due_before = {[key.finished] = now - args.retention_ms, [key.unarchived] = now - UNARCHIVED_STAY_MS}
for index, before in pairs(due_before) do
  for _, id in ipairs(redis.call('ZRANGE', index, '-inf', before, 'BYSCORE', 'LIMIT', 0, args.most)) do
    local run = read_hash(key.run(id))
    local reopened = index == key.unarchived and redis.call('ZSCORE', key.finished, id)
    if run.place == 'ended' and not (run.handoff or run.archived or reopened) then
      redis.call('ZADD', index, before + HOLD_MS, id)
      taken[#taken + 1] = id
    else
      redis.call('ZREM', index, id)  -- its next ending lists it again
    end
  end
end
return taken
