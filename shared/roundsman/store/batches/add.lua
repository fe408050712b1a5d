#!lua
-- Stores the next few jobs of a batch, if they are the next. The last of them starts the batch.
-- Payloads: the content of each run.

local headers = require('runs/headers')
local indexes = require('lists/indexes')
local logs = require('runs/logs')
local pacing = require('batches/pacing')
local queues = require('schedule/queues')
local search = require('lists/search')

local batch = pacing.read(args.id)
if not batch or tonumber(batch.total) ~= args.total then return reply{id = args.id, refusal = 'stopped'} end
if tonumber(batch.stored) ~= args.first then return reply{id = batch.id, stored = batch.stored} end

for _, new in ipairs(args.runs) do
  local run = headers.create(new)
  logs.write_content(run.id, new.sizes, args.op)
  indexes.list(run)
  search.add(run, new.text)
  pacing.enrol(run, batch)
  if queues.is_before_start(run) then queues.enqueue(run) else pacing.hold_back(run) end
end
pacing.set(batch, {stored = args.first + #args.runs})

if pacing.is_whole(batch) then
  redis.call('ZREM', key.batches_due, batch.id)
  pacing.let_in(batch)
  signal(key.wake)
else
  redis.call('ZADD', key.batches_due, now + args.patience_ms, batch.id)
end
return reply{id = batch.id, stored = batch.stored}
