-- A run and its descendants, which are archived and erased as one.

local trees = {}

function trees.ids(root_id)
  local ids = redis.call('LRANGE', key.tree(root_id), 0, -1)
  table.insert(ids, 1, root_id)
  return ids
end

-- The run must have ended, so that its header names its last packet.
function trees.packet_ids(run)
  local ids = {}
  for number = 1, tonumber(string.match(run.packet, '%d+$')) do ids[number] = run.id .. '-p' .. number end
  return ids
end

function trees.drop_content(run)
  local id = run.id
  redis.call('UNLINK', key.log(id), key.files(id), key.late(id), key.ending_signal(id), key.workspaces(id))
  for _, packet in ipairs(trees.packet_ids(run)) do redis.call('UNLINK', key.packet(packet)) end
  redis.call('ZREM', key.finished, id)
  redis.call('ZREM', key.unarchived, id)
end

return trees
