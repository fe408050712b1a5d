#!lua flags=allow-oom
-- Accepts a job, and queues its run.
-- With args.step, it only checks a job, or stores one that it has checked before.
-- Payloads: the run's content.

local accepting = require('runs/accepting')
local catalog = require('retention/catalog')
local headers = require('runs/headers')
local queues = require('schedule/queues')

local new = args.run

if catalog.find(new.id) then return reply{run_id = new.id} end

local earlier = new.key and read_hash(key.idempotency(new.key.key)) or {}
if earlier.run then
  return reply{run_id = earlier.run, refusal = earlier.job ~= new.key.job and 'key_reused'}
end

-- A child is part of a job that was accepted, so only its parent's state can refuse it.
local parent_id = headers.ancestors(new.fields)[1]
local parent = parent_id and headers.read(parent_id)
if parent_id then
  if not parent or parent.token ~= args.parent_token or parent.cancel then return reply{refusal = 'orphan'} end
elseif args.step ~= 'store' then
  if args.is_full then return reply{refusal = 'store_full'} end
  local cap = accepting.cap_reached(new)
  if cap then return reply{refusal = 'queue_full', max_queued = cap} end
end
if args.step == 'check' then return reply{run_id = new.id} end

local run = accepting.store(new)
if parent then
  redis.call('SADD', key.children(parent.id), run.id)
  headers.set(run, {rank = parent.rank, batch = parent.batch})  -- the job has waited its turn once already
end
queues.enqueue(run)
signal(key.wake)
return reply{run_id = run.id}
