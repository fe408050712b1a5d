#!lua flags=no-writes
-- Reads the content of runs that are to be packed, and stops once it has a page of bytes. The reply
-- has an item for each run that it got to, which is empty if that run is to stay as it is.
--
-- A run's content is one text, which `Content.unpack` reads. Each line is KIND NAME JSON:
--   format - 2
--   record 1-0 {...}         each item of the log, under its kind and its id
--   packet run_1-p1 {...}    next to the log, whose results it repeats: zlib looks back only 32 KB
--   files - {...}

local headers = require('runs/headers')
local trees = require('retention/trees')

local PAGE_BYTES, ITEMS_AT_ONCE = 1000000, 16
-- Reading any part of a packed run takes all of it, which would be slow for a larger one.
local MOST_RUN_BYTES = 4000000

local bytes = 0

local function copy(run)
  local limit, pieces = bytes + MOST_RUN_BYTES, {'format - ' .. FORMAT}
  local function add_line(kind, name, text)
    pieces[#pieces + 1], pieces[#pieces + 2] = '\n' .. kind .. ' ' .. name .. ' ', text
    bytes = bytes + #text
  end

  local start, length = '-', 0
  repeat
    local items = redis.call('XRANGE', key.log(run.id), start, '+', 'COUNT', ITEMS_AT_ONCE)
    for _, item in ipairs(items) do add_line(item[2][1], item[1], item[2][2]) end
    if bytes > limit then return false end
    start, length = #items == ITEMS_AT_ONCE and '(' .. items[#items][1], length + #items
  until not start

  for _, id in ipairs(trees.packet_ids(run)) do
    local packet = redis.call('GET', key.packet(id))
    if packet then add_line('packet', id, packet) end
    if bytes > limit then return false end
  end

  for _, file in ipairs(redis.call('HKEYS', key.files(run.id))) do
    limit = limit - redis.call('HSTRLEN', key.files(run.id), file)
  end
  if bytes > limit then return false end
  add_line('files', '-', cjson.encode(read_hash(key.files(run.id))))
  return reply{id = run.id, op = run.op, log_items = length, text = table.concat(pieces)}
end

local copies = {}
for i, id in ipairs(args.ids) do
  local run = headers.read(id)
  local can_pack = run and run.packet and not headers.is_cold(run) and tonumber(run.format) <= FORMAT
  copies[i] = can_pack and copy(run) or false
  if bytes >= PAGE_BYTES then break end
end
return copies
