-- Reads a log a line at a time, since only reading a line tells its size.

local PAGE_BYTES, MOST_READ_BYTES = 1000000, 20000000

-- Returns lines from `start` on, and where the next page starts, unless the log ends here. A page
-- is over once it passes PAGE_BYTES. `want` may set: backwards; records, to leave out live text;
-- outline, to leave out what is long in results.
local function read_page(id, start, most, want)
  local command, far_end = 'XRANGE', '+'
  if want.backwards then command, far_end = 'XREVRANGE', '-' end
  local lines, bytes, read_bytes = {}, 0, 0
  while #lines < most and bytes < PAGE_BYTES and read_bytes < MOST_READ_BYTES do
    local line = redis.call(command, key.log(id), start, far_end, 'COUNT', 1)[1]
    if not line then return lines, false end
    local place, fields = line[1], line[2]
    local version, position = string.match(place, '(%d+)-(%d+)')
    if position == '0' or not want.records then
      local text = want.outline and fields[6] or fields[2]
      lines[#lines + 1] = {place, fields[1], text, fields[4] or ''}
      bytes = bytes + #text
    end
    read_bytes = read_bytes + #fields[2]
    if want.records and not want.backwards then
      start = (version + 1) .. '-0'
    elseif want.records and position ~= '0' then
      start = version .. '-0'
    else
      start = '(' .. place
    end
  end
  return lines, start
end
