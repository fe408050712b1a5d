#!lua flags=allow-oom
-- Returns finished trees that are due to be packed or, given an archive's URL, to be archived.
-- Each falls due again, unless it is moved on.

local catalog = require('retention/catalog')
local trees = require('retention/trees')

local HOLD_MS = 60000

local line, before = args.url and key.to_archive or key.finished, now - args.after_ms

local function is_settled(ids)
  for _, id in ipairs(ids) do
    local run = catalog.find(id)
    if not (run and trees.is_settled(run)) then return false end
  end
  return true
end

if args.url then redis.call('SADD', key.archives, args.url) end

-- Format 1 brought a run back from the archive to read it. Such a run is long overdue.
for _, id in ipairs(redis.call('ZRANGE', key.unarchived, 0, args.most - 1)) do
  redis.call('ZADD', key.finished, 'NX', 0, id)
  redis.call('ZREM', key.unarchived, id)
end

local due = redis.call('ZRANGE', line, '-inf', before, 'BYSCORE', 'LIMIT', 0, args.most, 'WITHSCORES')
local taken = {}
for i = 1, #due, 2 do
  local id, root = due[i], catalog.find(due[i])
  local reopened = args.url and redis.call('ZSCORE', key.finished, id)
  if root and root.place == 'ended' and not (root.handoff or root.archived or reopened) then
    redis.call('ZADD', line, before + HOLD_MS, id)
    local ids = trees.ids(id)
    if is_settled(ids) then
      taken[#taken + 1] = reply{ids = ids, version = root.version, ended_ms = due[i + 1]}
    end
  else
    redis.call('ZREM', line, id)  -- its next ending lists it again
  end
end
return taken
