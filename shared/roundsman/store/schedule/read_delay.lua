#!lua flags=allow-oom
-- Says what keeps a run from a worker: {kind, about}, as in core/delays.py. There is no kind if the
-- run is at work, is over, or waits for what its log says.

local headers = require('runs/headers')
local queues = require('schedule/queues')
local workers = require('fleet/workers')

local run = headers.read(args.id)
if not run or run.place == 'leased' or run.place == 'ended' then return reply{} end
if queues.is_before_start(run) then return reply{kind = 'start'} end

local function is_served()
  for _, beat in pairs(workers.live()) do
    for _, agent in ipairs(beat.agents) do
      if agent == run.agent and beat.slots > 0 then return true end
    end
  end
  return false
end

local in_backlog = run.batch and redis.call('ZSCORE', key.batch_backlog(run.batch), run.id)
if in_backlog and redis.call('HEXISTS', key.batch(run.batch), 'stopped_by') == 1 then
  return reply{kind = 'money'}
end
if run.place == 'waiting' and run.state == 'waiting' and not in_backlog then return reply{} end

local all_slots, all_busy = workers.slots()
local slots, busy = all_slots[run.queue] or 0, all_busy[run.queue]
if slots == 0 then return reply{kind = 'worker', about = run.queue} end
if not is_served() then return reply{kind = 'worker', about = run.agent} end
if in_backlog then return reply{kind = 'batch', about = run.batch} end
if run.place ~= 'queued' then return reply{kind = busy == slots and 'slot', about = run.queue} end
if queues.slots_left(run.scope) <= 0 then return reply{kind = 'tenant_slot', about = run.tenant} end
local has_room = redis.call('SCARD', key.admitted(run.queue)) < slots
if has_room and tonumber(redis.call('HGET', key.reporter, 'expires_ms') or 0) <= now then
  return reply{kind = 'dispatcher'}
end
return reply{kind = 'slot', about = run.queue}
