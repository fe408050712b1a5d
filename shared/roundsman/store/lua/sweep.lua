#!lua flags=allow-oom
-- Moves on every run whose due time has come: takes over expired leases, fires timers, and queues
-- again those whose message was lost. Answers with the runs that only a new record can move on.
-- Uses _fleet.lua.
-- Uses _queues.lua.

local function cause_to_end(run)
  if run.cancel then return 'cancel' end
  if run.place == 'ended' then return 'ended' end
  if run.deadline and tonumber(run.deadline) <= now then return 'deadline' end
  if tonumber(run.crashes or 0) >= args.max_crashes then return 'crashes' end
  local offered = redis.call('ZSCORE', key.offered, run.agent) or run.created
  if not still_counts(offered + args.grace_ms) then return 'gone' end
end

local SPARED_LOOK_IN_MS = 500

-- A worker loses no lease while it cannot be heard, because the store was away or because its own
-- threads are starved. One whose heartbeat is on time has dropped any lease that it did not renew.
local function is_spared(worker)
  local beat = heartbeat_of(worker)
  if beat.expires_ms - now > (beat.lease_ms or 0) / 2 then return false end
  return still_counts(beat.expires_ms)
    or still_counts(redis.call('HGET', key.process(worker), 'spared_until'))
end

local function note_sweep()
  local sweep_by = tonumber(redis.call('HGET', key.stall, 'sweep_by') or 0)
  if now + args.next_within_ms - sweep_by < args.next_within_ms / 4 then return end  -- saves a sync
  local began, grace_until = last_stall()
  redis.call('HSET', key.stall, 'format', FORMAT, 'began', began, 'grace_until', grace_until,
    'sweep_by', now + args.next_within_ms)
end

local function take_over(id, run)
  run.crashes = redis.call('HINCRBY', key.run(id), 'crashes', 1)
  -- A later loser that never committed had nothing in flight, so the first one is kept.
  redis.call('HSETNX', key.run(id), 'lost_by', run.owner)
  count('takeovers|' .. run.agent, 1)
end

if args.next_within_ms then note_sweep() end

local due = redis.call('ZRANGE', key.due, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
if #due == 0 then return {now, {}} end

local slots, busy = capacity()
local to_end = {}
for _, id in ipairs(due) do
  local run = read_hash(key.run(id))
  if not run.place then
    redis.call('ZREM', key.due, id)
  elseif run.place == 'leased' and is_spared(run.owner) then
    redis.call('ZADD', key.due, now + SPARED_LOOK_IN_MS, id)
  else
    if run.place == 'leased' then take_over(id, run) end
    local cause = cause_to_end(run)
    if (cause or run.place == 'waiting') and redis.call('EXISTS', key.children(id)) == 1 then
      -- A run outlives its children, and the last of them wakes it.
      vacate(id, run, 'waiting')
      redis.call('ZADD', key.due, now + LOOK_IN_MS, id)
    elseif cause then
      -- It falls due again, in case this dispatcher dies before it has ended the run.
      if run.place ~= 'ended' then vacate(id, run, 'waiting') end
      redis.call('ZADD', key.due, now + RESEND_MS, id)
      to_end[#to_end + 1] = {id, cause}
    elseif run.place == 'sent' and (slots[run.queue] or 0) > 0
        and busy[run.queue] == slots[run.queue] then
      set_due(id, run, now + RESEND_MS)  -- not lost: it waits in the broker for a slot
    else
      local host_is_gone = string.find(run.queue, HOST_QUEUE) and not slots[run.queue]
      enqueue(id, run, host_is_gone and run.home or nil)
    end
  end
end
return {now, to_end}
