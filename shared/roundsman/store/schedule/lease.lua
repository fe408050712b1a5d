#!lua
-- Gives a worker the lease, which is the sole right to write a run, if its message is the one that
-- the run waits for. The reply has the records from version args.known on, if they fit in a page.

local breakers = require('breakers/breakers')
local caps = require('tenants/caps')
local headers = require('runs/headers')
local logs = require('runs/logs')

local MAX_RECORDS = 32

local run = headers.read(args.id)
if not run then return reply{} end

if run.token ~= args.token then
  if run.place ~= 'sent' or tonumber(run.version) ~= args.version then return reply{} end
  local waited = math.max(0, now - (run.ready or now))
  headers.set(run, {place = 'leased', token = args.token, owner = args.worker, waited = waited, ready = false})
  redis.call('ZADD', key.due, now + args.lease_ms, run.id)
end

local wanted = args.version - args.known + 1
local records = wanted <= MAX_RECORDS and logs.read_page(run.id, args.known .. '-0', wanted, {records = true})
run.shares_money = (run.ancestors or run.batch or caps.get(run.scope, 'monthly_micros')) ~= nil
run.any_model_paused = breakers.is_any_paused()
return reply{header = reply(run), records = records and #records == wanted and records}
