#!lua flags=allow-oom
-- Moves on every run that is due: takes over expired leases, fires timers, and queues a run again
-- if its message was lost. Returns the runs that only a new record can move on, each with the cause.

local headers = require('runs/headers')
local permits = require('permits/permits')
local queues = require('schedule/queues')
local upkeep = require('batches/upkeep')
local workers = require('fleet/workers')

local SPARED_CHECK_MS, REVOKE_MS = 500, 3000

local function cause_to_end(run)
  if run.cancel then return 'cancel' end
  if run.place == 'ended' then return 'ended' end
  if run.deadline and tonumber(run.deadline) <= now then return 'deadline' end
  if tonumber(run.crashes or 0) >= args.max_crashes then return 'crashes' end
  local seen = redis.call('ZSCORE', key.agents_seen, run.agent) or run.created
  if not workers.still_counts(seen + args.grace_ms) then return 'gone' end
end

-- A heartbeat that waited out a stall may be older than the lease, and so fail to renew it.
local function is_spared(run)
  return workers.is_spared(run.owner) or workers.still_counts(redis.call('ZSCORE', key.due, run.id))
end

local function take_over(run)
  -- A later worker that never committed had nothing in flight, so `lost_by` keeps the first.
  headers.set(run, {crashes = (run.crashes or 0) + 1, lost_by = run.lost_by or run.owner})
  count('takeovers|' .. run.agent, 1)
end

if args.next_within_ms then workers.expect_sweep(args.next_within_ms) end
upkeep.sweep()
permits.sweep()
local due = redis.call('ZRANGE', key.due, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
if #due == 0 then return {} end

local slots, busy = workers.slots()
local to_end = {}

-- Only a worker has the code to revoke a cancelled run's tasks, so one is given a moment to end it.
local function is_left_to_a_worker(run)
  local has_tasks = string.find(run.waits or '', '"waits_for":"task"', 1, true)
  if not has_tasks or run.place == 'ended' or run.place == 'leased' then return false end
  return (slots[run.queue] or 0) > 0 and now < (run.ready or now) + REVOKE_MS
end

local function move_on(run)
  local cause, queue_slots = cause_to_end(run), slots[run.queue]
  if (cause or run.place == 'waiting') and redis.call('EXISTS', key.children(run.id)) == 1 then
    -- A run outlives its children, and the last of them wakes it.
    queues.vacate(run, 'waiting')
    redis.call('ZADD', key.due, now + queues.PARENT_CHECK_MS, run.id)
  elseif cause == 'cancel' and is_left_to_a_worker(run) then
    if run.place == 'waiting' then queues.enqueue(run) end
    redis.call('ZADD', key.due, now + SPARED_CHECK_MS, run.id)
  elseif cause then
    -- It falls due again, in case this dispatcher dies before it has ended the run.
    if run.place ~= 'ended' then queues.vacate(run, 'waiting') end
    redis.call('ZADD', key.due, now + queues.RESEND_MS, run.id)
    to_end[#to_end + 1] = {run.id, cause}
  elseif run.place == 'sent' and not run.owner and (queue_slots or 0) > 0 and busy[run.queue] == queue_slots then
    -- Its message is not lost: it waits for a slot. One that a worker sent may be in that worker's
    -- own queue, which nobody else reads.
    queues.set_due(run, now + queues.RESEND_MS)
  else
    queues.enqueue(run, queues.is_temporary(run.queue) and not queue_slots and run.home or nil)
  end
end

for _, id in ipairs(due) do
  local run = headers.read(id)
  if not run then
    redis.call('ZREM', key.due, id)
  elseif run.place == 'leased' and is_spared(run) then
    redis.call('ZADD', key.due, now + SPARED_CHECK_MS, id)
  else
    if run.place == 'leased' then take_over(run) end
    move_on(run)
  end
end
return to_end
