-- Writes and reads a run's log.

local headers = require('runs/headers')

local logs = {}

local PAGE_BYTES, MOST_READ_BYTES = 1000000, 20000000

function logs.append(id, item_id, kind, text, outline, op)
  if outline == '' then return redis.call('XADD', key.log(id), item_id, kind, text, 'op', op) end
  redis.call('XADD', key.log(id), item_id, kind, text, 'op', op, 'outline', outline)
end

-- Adds a pointer to an item to the logs of the run's ancestors, so that their readers see it too.
function logs.show_to_ancestors(run, item_id)
  for _, above in ipairs(headers.ancestors(run)) do
    local last = redis.call('XREVRANGE', key.log(above), '+', '-', 'COUNT', 1)[1]
    if last then
      local version, position = string.match(last[1], '(%d+)-(%d+)')
      redis.call('XADD', key.log(above), version .. '-' .. position + 1, 'child', run.id .. ' ' .. item_id)
    end
  end
end

-- Live text goes after the run's last record. A repeat fails, since its position is taken.
function logs.append_live_text(run, position, text)
  local item_id = run.version .. '-' .. position
  if redis.pcall('XADD', key.log(run.id), item_id, 'deltas', text) == item_id then
    logs.show_to_ancestors(run, item_id)
  end
end

-- Writes a run's log, files, late results and packets from the payloads. `sizes` counts each.
function logs.write_content(id, sizes, op)
  for _ = 1, sizes.log do
    logs.append(id, next_payload(), next_payload(), next_payload(), next_payload(), op)
  end
  for _ = 1, sizes.files do redis.call('HSET', key.files(id), next_payload(), next_payload()) end
  for _ = 1, sizes.late do redis.call('HSET', key.late(id), next_payload(), next_payload()) end
  for _ = 1, sizes.packets do redis.call('SET', key.packet(next_payload()), next_payload()) end
end

-- Returns about PAGE_BYTES of items from `start` on, and where the next page starts, if there is
-- one. It reads one item at a time, since only reading an item tells its size. `want` may set:
--   backwards
--   records    leave out live text
--   outline    cut long results short
function logs.read_page(id, start, most, want)
  local command, far_end = 'XRANGE', '+'
  if want.backwards then command, far_end = 'XREVRANGE', '-' end
  local items, bytes, read_bytes = {}, 0, 0
  while #items < most and bytes < PAGE_BYTES and read_bytes < MOST_READ_BYTES do
    local item = redis.call(command, key.log(id), start, far_end, 'COUNT', 1)[1]
    if not item then return items, false end
    local item_id, fields = item[1], item[2]
    local version, position = string.match(item_id, '(%d+)-(%d+)')
    if position == '0' or not want.records then
      local text = want.outline and fields[6] or fields[2]
      items[#items + 1] = {version, position, fields[1], text, fields[4] or ''}
      bytes = bytes + #text
    end
    read_bytes = read_bytes + #fields[2]
    if want.records and not want.backwards then
      start = (version + 1) .. '-0'
    elseif want.records and position ~= '0' then
      start = version .. '-0'
    else
      start = '(' .. item_id
    end
  end
  return items, start
end

return logs
