#!lua flags=no-writes
-- Reads the newest args.most lines of some of an hour's lists, before the position args.below.
-- Each comes with its run's header, unless the run has been erased.

local catalog = require('retention/catalog')

local function position_of(line)
  return tonumber(string.match(line, '^%d+'))
end

local function count_below(list)
  local low, high = 0, redis.call('LLEN', list)
  if not args.below then return high end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if position_of(redis.call('LINDEX', list, middle)) < args.below then low = middle + 1 else high = middle end
  end
  return low
end

local function run_numbered(serial)
  local id = redis.call('ZRANGE', key.runs('*:all'), serial, serial, 'BYSCORE')[1] or catalog.id_of(serial)
  return id and catalog.find(id)
end

local lines = {}
for _, field in ipairs(args.fields) do
  local list = key.trend_list(args.bucket .. ':' .. field)
  local size = count_below(list)
  for _, line in ipairs(size > 0 and redis.call('LRANGE', list, math.max(0, size - args.most), size - 1) or {}) do
    lines[#lines + 1] = {position = position_of(line), field = field, line = line}
  end
end
table.sort(lines, function(one, other) return one.position > other.position end)

local found = {}
for i = 1, math.min(args.most, #lines) do
  local run = run_numbered(tonumber(string.match(lines[i].line, '^%d+ (%d+)')))
  found[i] = reply{field = lines[i].field, line = lines[i].line, run = run and reply(run)}
end
return found
