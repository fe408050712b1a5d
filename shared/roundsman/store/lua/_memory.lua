-- How the server stands for memory.

local WATERMARK_PERCENT = 80  -- the rest is for accepted runs to finish in

local function memory_trouble()
  local memory = redis.call('INFO', 'memory')
  local function reading(name) return string.match(memory, '\n' .. name .. ':([%w-]+)') end
  local policy, limit = reading('maxmemory_policy'), tonumber(reading('maxmemory') or 0)
  if policy and policy ~= 'noeviction' then return 'store_evicts', policy end
  if limit > 0 then
    local percent = 100 * (reading('used_memory') - reading('mem_not_counted_for_evict')) / limit
    if percent > WATERMARK_PERCENT then return 'store_full', math.floor(percent) end
  end
end
