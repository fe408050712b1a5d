-- A run and its descendants are archived and erased as one.

local function tree_of(root)
  local ids = redis.call('LRANGE', key.tree(root), 0, -1)
  table.insert(ids, 1, root)
  return ids
end

local function is_at_rest(run)
  return run.place == 'ended' and not run.cancel and (run.deaf or not has_mail(run))
end

-- Of a run that has ended, and so names its last packet.
local function packets_of(id, run)
  local ids = {}
  for number = 1, tonumber(string.match(run.packet, '%d+$')) do ids[number] = id .. '-p' .. number end
  return ids
end

local function drop_content(id, run)
  redis.call('UNLINK', key.log(id), key.files(id), key.late(id), key.bell(id), key.workspaces(id))
  for _, packet in ipairs(packets_of(id, run)) do redis.call('UNLINK', key.packet(packet)) end
  redis.call('ZREM', key.resting, id)
  redis.call('ZREM', key.thawed, id)
end
