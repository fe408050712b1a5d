-- The steps by which a job becomes a queued run. `new` is a `NewRun` in Python.

local caps = require('tenants/caps')
local catalog = require('retention/catalog')
local headers = require('runs/headers')
local indexes = require('lists/indexes')
local logs = require('runs/logs')
local queues = require('schedule/queues')
local search = require('lists/search')

local accepting = {}

function accepting.earlier(new)
  if catalog.find(new.id) then return new.id end
  return new.key and redis.call('HGET', key.idempotency(new.key.key), 'run')
end

function accepting.is_queue_full(new)
  local cap = caps.get(new.fields.scope, 'max_queued')
  return cap and tonumber(redis.call('HGET', key.tenant(new.fields.scope), 'queued') or 0) >= cap
end

function accepting.accept(new)
  local run = headers.create(new)
  logs.write_content(run.id, new.sizes, args.op)
  indexes.list(run)
  search.add(run, new.text)
  queues.enqueue(run)
  signal(key.wake)
end

return accepting
