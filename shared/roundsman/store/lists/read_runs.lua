#!lua flags=no-writes
-- Reads the headers of the runs that match every filter, newest first, archived or not. It does a
-- slice of the work, so that Redis can serve others in between, and returns where to go on.
--
-- Each filter but the text is a source: a function that gives about `most` of its highest serial
-- numbers under `below`, and a floor. It has left out none from the floor up.

local catalog = require('retention/catalog')
local search = require('lists/search')
local serials = require('lists/serials')

-- Work is counted in serial numbers read.
local SLICE_WORK, HEADER_WORK, TEXT_BYTES_PER_WORK = 2000, 10, 500
local MOST_IN_STEP = 250

local since_ms, until_ms = args.since_ms or 0, args.until_ms or math.huge
local work, runs, unsure = 0, {}, {}

local function listed_in(list)
  return function(below, most)
    local recent = redis.call('ZRANGE', key.runs(list), '(' .. below, '-inf',
      'BYSCORE', 'REV', 'LIMIT', 0, most, 'WITHSCORES')
    local archived = serials.below(key.archived_runs(list), below, most)
    local found, r, a = {}, 2, 1
    while #found < most and (recent[r] or archived[a]) do
      local serial = tonumber(recent[r] or 0)
      if serial > (archived[a] or 0) then r = r + 2 else serial, a = archived[a], a + 1 end
      found[#found + 1] = serial
    end
    return found, found[most] or 0
  end
end

local sources = {}
for name, value in pairs(args.tags) do sources[#sources + 1] = search.tagged(name, value) end
if args.since_ms or args.until_ms then sources[#sources + 1] = search.submitted_between(since_ms, until_ms) end
for _, list in ipairs(args.lists) do sources[#sources + 1] = listed_in(list) end

local function in_both(some, others)
  local is_other, both = {}, {}
  for _, serial in ipairs(others) do is_other[serial] = true end
  for _, serial in ipairs(some) do both[#both + 1] = is_other[serial] and serial or nil end
  return both
end

-- What all sources have, as if they were one. Each skips what those before it have ruled out.
local function in_all_sources(below, most)
  local common, floor = nil, 0
  for _, source in ipairs(sources) do
    local found, its_floor = source(below, most)
    work = work + most
    if #found == 0 then return found, its_floor end
    common, floor, below = common and in_both(common, found) or found, math.max(floor, its_floor), found[1] + 1
  end
  return common, math.min(floor, below)
end

local function take_if_matching(serial, has_text)
  local id = redis.call('ZRANGE', key.runs('*:all'), serial, serial, 'BYSCORE')[1] or catalog.id_of(serial)
  local run = id and catalog.find(id)
  work = work + HEADER_WORK
  if not run or run.state ~= (args.state or run.state) then return end
  if tonumber(run.created) < since_ms or tonumber(run.created) >= until_ms then return end
  runs[#runs + 1] = reply(run)
  if has_text == 'maybe' then unsure[#unsure + 1] = id end
end

local function go_on_from(serial)
  return reply{runs = runs, unsure = unsure, cursor = serial > 1 and string.format('%d', serial)}
end

local below = math.min(math.ceil(args.below or math.huge), (redis.call('GET', key.serial) or 0) + 1)
local step = math.min(args.most, MOST_IN_STEP)
while below > 1 and work < SLICE_WORK do
  local found, floor = in_all_sources(below, step)
  local entries = args.text and #found > 0 and search.texts_of(found)
  for i, serial in ipairs(found) do
    local has_text = not entries or search.has_text(entries[i], args.text, args.probes)
    if entries and entries[i] then work = work + #entries[i] / TEXT_BYTES_PER_WORK end
    if has_text then take_if_matching(serial, has_text) end
    if #runs == args.most then return go_on_from(serial) end
  end
  below, step = floor, MOST_IN_STEP
end
return go_on_from(below)
