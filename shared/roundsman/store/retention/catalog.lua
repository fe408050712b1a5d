-- The headers of packed and archived runs, each as one short text in place of a hash. An archived
-- run has also left the sorted sets of the lists, for their lists of serial numbers.
--
-- Scripts change only header hashes, so one that changes such a run reinstates it first.

local headers = require('runs/headers')
local indexes = require('lists/indexes')
local serials = require('lists/serials')

local catalog = {}

local SEPARATOR = '\255'  -- no UTF-8 text has this byte

-- Their order is part of the stored format, and those that are seldom set come last. The other
-- fields of a header are unset in a finished run, or are set again by its next commit.
local FIELDS = {
  'format', 'serial', 'agent', 'tenant', 'title', 'home', 'created', 'version', 'op', 'state', 'rounds',
  'spent', 'packed', 'claim', 'ancestors', 'spent_below', 'sent', 'heard', 'packet', 'rank', 'queue',
  'stopped_by', 'deaf', 'held', 'imported', 'tags', 'start_at', 'batch',
}

-- The value that a field has if it is stored empty. It may depend on earlier fields.
local function usual(run, name)
  if name == 'tenant' or name == 'title' then return '' end
  if name == 'spent' or name == 'sent' or name == 'heard' or name == 'held' then return '0' end
  if name == 'rank' then return run.serial end
  if name == 'queue' then return run.home end
  if name == 'packet' then return run.id .. '-p1' end
end

local function encode(run)
  local values = {}
  for i, name in ipairs(FIELDS) do values[i] = run[name] ~= usual(run, name) and run[name] or '' end
  while values[#values] == '' do values[#values] = nil end
  return table.concat(values, SEPARATOR)
end

local function decode(id, text)
  local run = {id = id, place = 'ended', in_catalog = true}
  local next_value = string.gmatch(text .. SEPARATOR, '(.-)' .. SEPARATOR)
  for _, name in ipairs(FIELDS) do
    local value = next_value() or ''
    run[name] = value ~= '' and value or usual(run, name)
  end
  run.archived = not run.packed and '1' or nil
  run.scope = redis.call('HGET', key.scopes, run.tenant)
  return run
end

-- Redis keeps a hash of so few short fields as one block of memory.
local function ids_near(serial)
  return key.catalog_ids(math.floor(serial / 100)), serial % 100
end

local function set_listed(run, is_listed)
  for _, name in ipairs(indexes.lists_of(run)) do
    serials.set(key.archived_runs(name), tonumber(run.serial), is_listed)
  end
end

-- The header of any run, wherever it is kept. Returns nil if there is no such run.
function catalog.find(id)
  local run = headers.read(id)
  if run then return run end
  local text = redis.call('HGET', key.catalog, id)
  return text and decode(id, text) or nil
end

function catalog.id_of(serial)
  return redis.call('HGET', ids_near(serial))
end

local function store(run)
  run.format = FORMAT
  redis.call('HSET', key.catalog, run.id, encode(run))
  redis.call('HSETNX', key.scopes, run.tenant, run.scope)
  redis.call('DEL', key.run(run.id))
end

function catalog.add_packed(run)
  run.packed = '1'
  store(run)
end

function catalog.add_archived(run)
  local ids, field = ids_near(run.serial)
  redis.call('HSET', ids, field, run.id)
  set_listed(run, true)
  indexes.unlist(run)
  run.packed = nil
  store(run)
end

function catalog.remove(run)
  if not run.in_catalog then return end
  run.in_catalog = nil
  redis.call('HDEL', key.catalog, run.id)
  if run.archived then
    redis.call('HDEL', ids_near(run.serial))
    set_listed(run, false)
  end
end

-- Gives a run its header hash again. Its content stays where it is.
function catalog.reinstate(run)
  if not run.in_catalog then return end
  local fields = {place = run.place, scope = run.scope, archived = run.archived}
  for _, name in ipairs(FIELDS) do fields[name] = run[name] end
  headers.set({id = run.id}, fields)
  indexes.list(run)
  catalog.remove(run)
end

-- A run's header as a reply, if its content is packed or archived.
function catalog.reply_if_cold(id)
  local run = catalog.find(id)
  return run and headers.is_cold(run) and reply(run) or false
end

return catalog
