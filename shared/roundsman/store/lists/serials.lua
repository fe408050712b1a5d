-- A list of serial numbers that takes a few bytes for each, where a sorted set's member takes 100.
--
-- It is a sorted set of blocks. A block has the first of its numbers, which is also its score, and
-- then the gap to each next one: "1200 1 1 40" holds 1200, 1201, 1202 and 1242.

local serials = {}

local MOST_IN_BLOCK = 100

local function numbers_in(block)
  local numbers, number = {}, 0
  for gap in string.gmatch(block or '', '%d+') do
    number = number + gap
    numbers[#numbers + 1] = number
  end
  return numbers
end

local function add_block(list, numbers, first, last)
  if first > last then return end
  local gaps = {numbers[first]}
  for i = first + 1, last do gaps[#gaps + 1] = numbers[i] - numbers[i - 1] end
  redis.call('ZADD', list, numbers[first], table.concat(gaps, ' '))
end

-- The last block that starts at `bound` or before it.
local function block_at(list, bound)
  return redis.call('ZRANGE', list, bound, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1)[1]
end

-- Adds a number to the list, or removes it.
function serials.set(list, serial, is_listed)
  local block = block_at(list, serial) or redis.call('ZRANGE', list, 0, 0)[1]
  local numbers = numbers_in(block)
  local at = #numbers + 1
  while at > 1 and numbers[at - 1] >= serial do at = at - 1 end
  if (numbers[at] == serial) == is_listed then return end

  if is_listed then table.insert(numbers, at, serial) else table.remove(numbers, at) end
  local split = #numbers > MOST_IN_BLOCK and MOST_IN_BLOCK / 2 or #numbers
  add_block(list, numbers, 1, split)
  add_block(list, numbers, split + 1, #numbers)
  if block then redis.call('ZREM', list, block) end
end

-- The highest numbers that are under `limit`, highest first.
function serials.below(list, limit, most)
  local found = {}
  while #found < most do
    local numbers = numbers_in(block_at(list, string.format('(%.17g', limit)))
    if #numbers == 0 then break end
    for i = #numbers, 1, -1 do
      if numbers[i] < limit and #found < most then found[#found + 1] = numbers[i] end
    end
    limit = numbers[1]
  end
  return found
end

return serials
