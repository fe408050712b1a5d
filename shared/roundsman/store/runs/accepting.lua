-- The steps by which a job becomes a run. `new` is a `NewRun` in Python.

local caps = require('tenants/caps')
local headers = require('runs/headers')
local indexes = require('lists/indexes')
local logs = require('runs/logs')
local queues = require('schedule/queues')
local search = require('lists/search')

local accepting = {}

-- Returns its tenant's cap on queued runs, if that leaves no room for it.
function accepting.cap_reached(new)
  local cap = caps.get(new.fields.scope, 'max_queued')
  -- The two are counted apart, so that next week's runs do not keep out today's.
  local line = queues.is_before_start(new.fields) and 'scheduled' or 'queued'
  local queued = tonumber(redis.call('HGET', key.tenant(new.fields.scope), line) or 0)
  return cap and queued >= cap and cap
end

-- Writes the run from the payloads, and lists it. It is then the caller's to queue.
function accepting.store(new)
  local run = headers.create(new)
  logs.write_content(run.id, new.sizes, args.op)
  indexes.list(run)
  search.add(run, new.text)
  return run
end

return accepting
