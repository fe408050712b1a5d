-- Comes before every script.
--
-- ARGV holds the key prefix, the time (if a test sets it), the arguments as JSON, and then the
-- payloads: texts that Lua stores but never parses.
--
-- A script that fails keeps the writes that it has made, so each checks first and writes last.
-- Each must also be safe to send twice.

local args = cjson.decode(ARGV[3])

local now = tonumber(ARGV[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

local payloads_read = 0
local function next_payload()
  payloads_read = payloads_read + 1
  return ARGV[3 + payloads_read]
end

local function read_hash(name)
  local flat, hash = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

-- Sets fields, in Redis and in `hash`, which was read from it. A field that is false is deleted.
local function write_hash(name, hash, fields)
  local changed, deleted = {}, {}
  for field, value in pairs(fields) do
    if not value then
      if hash[field] then deleted[#deleted + 1] = field end
    elseif value ~= hash[field] and value ~= tonumber(hash[field] or '') then
      changed[#changed + 1], changed[#changed + 2] = field, value
    end
    hash[field] = value or nil
  end
  if #changed > 0 then redis.call('HSET', name, unpack(changed)) end
  if #deleted > 0 then redis.call('HDEL', name, unpack(deleted)) end
end

-- A reply with named fields, for a `Reply` in Python. A field that is false is left out.
local function reply(fields)
  local flat = {}
  for name, value in pairs(fields) do
    if value then flat[#flat + 1], flat[#flat + 2] = name, value end
  end
  return flat
end

-- Wakes a process that is blocked on this list.
local function signal(list)
  if redis.call('LLEN', list) == 0 then
    redis.call('LPUSH', list, 1)
    redis.call('PEXPIRE', list, 60000)
  end
end

local function count(series, amount)
  redis.call('HINCRBY', key.counters, series, amount)
end
