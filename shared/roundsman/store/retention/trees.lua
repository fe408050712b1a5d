-- A run and its descendants, which are archived and erased as one.

local headers = require('runs/headers')

local trees = {}

function trees.ids(root_id)
  local ids = redis.call('LRANGE', key.tree(root_id), 0, -1)
  table.insert(ids, 1, root_id)
  return ids
end

-- It is at rest, and neither a person nor the dispatcher has yet to look at it.
function trees.is_settled(run)
  return headers.is_at_rest(run) and not run.handoff and not redis.call('ZSCORE', key.due, run.id)
end

-- The run must have ended, so that its header names its last packet.
function trees.packet_ids(run)
  local ids = {}
  for number = 1, tonumber(string.match(run.packet, '%d+$')) do ids[number] = run.id .. '-p' .. number end
  return ids
end

-- Drops the keys that a packed run has no need of.
function trees.drop_unpacked(run)
  redis.call('UNLINK', key.log(run.id), key.files(run.id))
  for _, packet in ipairs(trees.packet_ids(run)) do redis.call('UNLINK', key.packet(packet)) end
end

function trees.drop_content(run)
  local id = run.id
  trees.drop_unpacked(run)
  redis.call('UNLINK', key.packed(id), key.late(id), key.ending_signal(id), key.workspaces(id))
  for _, line in ipairs({key.finished, key.to_archive, key.unarchived}) do redis.call('ZREM', line, id) end
end

return trees
