-- Writes a run's content.

local function append_line(id, place, kind, text, op, outline)
  if outline == '' then return redis.call('XADD', key.log(id), place, kind, text, 'op', op) end
  redis.call('XADD', key.log(id), place, kind, text, 'op', op, 'outline', outline)
end

local payload = 3
local function next_payload()
  payload = payload + 1
  return ARGV[payload]
end

-- From the payloads, in the order and numbers that `copy` gives.
local function write_content(copy, op)
  local id = copy.id
  for _ = 1, copy.lines do
    append_line(id, next_payload(), next_payload(), next_payload(), op, next_payload())
  end
  for _ = 1, copy.files do redis.call('HSET', key.files(id), next_payload(), next_payload()) end
  for _ = 1, copy.late do redis.call('HSET', key.late(id), next_payload(), next_payload()) end
  for _ = 1, copy.packets do redis.call('SET', key.packet(next_payload()), next_payload()) end
end
