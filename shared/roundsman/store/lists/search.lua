-- The indexes of runs by tag, text and date. They know a run by its serial number, so they stay as
-- they are when it is packed, archived or restored.

local search = {}

local RUNS_IN_PERIOD = 100
local SERIAL_DIGITS = 12
local FILTER_MARK, BITS_IN_BYTE = string.byte(' '), 7  -- see texts.py

-- All members have one score, so they are in the order of their text: by tag, and then by serial.
local function tag_member(name, value, serial)
  return name .. ':' .. value .. '\n' .. string.format('%0' .. SERIAL_DIGITS .. 'd', serial)
end

local function tags_of(run)
  return pairs(run.tags and cjson.decode(run.tags) or {})
end

-- The first and the last time at which a run of that period was submitted, and how many runs that
-- covers. Format 1 noted none, and its backends may still submit during an upgrade.
local function span_of(period)
  local first, last, noted = string.match(redis.call('HGET', key.periods, period) or '', '(%d+) (%d+) (%d+)')
  return tonumber(first) or math.huge, tonumber(last) or 0, tonumber(noted) or 0
end

-- Serial numbers nearly follow time, but an imported run keeps the time that it had.
local function widen_period(run)
  local period, created = math.floor(run.serial / RUNS_IN_PERIOD), tonumber(run.created)
  local first, last, noted = span_of(period)
  local span = string.format('%.0f %.0f %d', math.min(first, created), math.max(last, created), noted + 1)
  redis.call('HSET', key.periods, period, span)
end

-- `text` is what texts.py has made of its prompt.
function search.add(run, text)
  for name, value in tags_of(run) do redis.call('ZADD', key.tagged, 0, tag_member(name, value, run.serial)) end
  redis.call('HSET', key.texts, run.serial, text)
  redis.call('HSETNX', key.scopes, run.tenant, run.scope)  -- names.py lists the tenants from it
  widen_period(run)
end

function search.remove(run)
  for name, value in tags_of(run) do redis.call('ZREM', key.tagged, tag_member(name, value, run.serial)) end
  redis.call('HDEL', key.texts, run.serial)
end

-- The next name in the index, or the first after nil. It skips a name's runs in one step.
function search.tag_name_after(name)
  local from = name and '[' .. name .. ';' or '-'  -- `;` is the character after `:`
  local member = redis.call('ZRANGE', key.tagged, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and string.match(member, '^[^:]+')
end

function search.has_tag(name, value)
  return #search.tagged(name, value)(10 ^ SERIAL_DIGITS - 1, 1) > 0
end

-- The next two are sources: see read_runs.lua.

function search.tagged(name, value)
  return function(below, most)
    local found = redis.call('ZRANGE', key.tagged, '(' .. tag_member(name, value, below),
      '[' .. tag_member(name, value, 0), 'BYLEX', 'REV', 'LIMIT', 0, most)
    for i, member in ipairs(found) do found[i] = tonumber(string.sub(member, -SERIAL_DIGITS)) end
    return found, found[most] or 0
  end
end

-- It gives whole periods, so each run's own time has yet to be checked.
function search.submitted_between(since_ms, until_ms)
  local newest = tonumber(redis.call('GET', key.serial) or 0)
  return function(below, most)
    local found = {}
    for _ = 1, most do
      if below <= 1 or #found >= most then break end
      local period = math.floor((below - 1) / RUNS_IN_PERIOD)
      local start, first, last, noted = period * RUNS_IN_PERIOD, span_of(period)
      local size = math.min(start + RUNS_IN_PERIOD, newest + 1) - math.max(start, 1)
      if noted < size or (last >= since_ms and first < until_ms) then
        for serial = below - 1, start, -1 do found[#found + 1] = serial end
      end
      below = start
    end
    return found, below
  end
end

function search.texts_of(serials)
  local fields = {}
  for i, serial in ipairs(serials) do fields[i] = string.format('%d', serial) end
  return redis.call('HMGET', key.texts, unpack(fields))
end

-- Whether the prompt that `entry` stands for has the text: 'yes', 'maybe' or false.
function search.has_text(entry, text, probes)
  if not entry then return 'maybe' end  -- format 1 kept none
  if string.byte(entry) ~= FILTER_MARK then return string.find(entry, text, 1, true) and 'yes' or false end
  local bits = (#entry - 1) * BITS_IN_BYTE
  for _, probe in ipairs(probes) do
    local at = probe % bits
    local byte = string.byte(entry, 2 + math.floor(at / BITS_IN_BYTE))
    if byte / 2 ^ (at % BITS_IN_BYTE) % 2 < 1 then return false end
  end
  return 'maybe'
end

return search
