-- Keeps a batch in step with its runs: its counts, its one handoff, and which runs are active.

local headers = require('runs/headers')
local indexes = require('lists/indexes')
local pacing = require('batches/pacing')

local standing = {}

local WIDER_PER_ENDING = 0.25

local function add(batch, field, change)
  batch[field] = redis.call('HINCRBY', key.batch(batch.id), field, change)
end

function standing.add_live(batch, change)
  add(batch, 'live', change)
  redis.call('HINCRBY', key.tenant(batch.scope), 'batched', change)
  count('batch_jobs_live|' .. batch.agent, change)
end

-- What a run counts as in its batch. The one whose handoff is the batch's has yet to be done.
function standing.of(run, batch)
  local carries_handoff = run.id == (batch or pacing.read(run.batch) or {}).stopped_by
  return {
    state = carries_handoff and 'live' or indexes.state_of(run),
    handoff = run.handoff ~= nil,
    blocks_root = run.handoff ~= nil and run.state ~= 'user_cancel',
  }
end

-- Counts a run under its job, in a hash that keeps only the jobs with any.
local function count_under_job(hash, run, is_counted)
  local job = string.match(run.ancestors or run.id, '%S+$')
  if redis.call('HINCRBY', hash, job, is_counted and 1 or -1) == 0 then redis.call('HDEL', hash, job) end
end

-- A round opens and closes waits in commits that the batch does not follow, so the header has a mark.
function standing.count_as_waiting(run, is_waiting)
  if is_waiting == (run.counts_as_waiting ~= nil) then return end
  headers.set(run, {counts_as_waiting = is_waiting and 1})
  count_under_job(key.batch_waiting(run.batch), run, is_waiting)
end

local function recount(batch, run, was, is)
  if was.handoff ~= is.handoff then add(batch, 'handoffs', is.handoff and 1 or -1) end
  if run.ancestors then
    if was.blocks_root ~= is.blocks_root then count_under_job(key.batch_blocked(batch.id), run, is.blocks_root) end
  elseif was.state ~= is.state then
    for state, change in pairs{[was.state] = -1, [is.state] = 1} do
      if state == 'live' then standing.add_live(batch, change) else add(batch, 'ended:' .. state, change) end
    end
  end
end

local function open_or_close_handoff(batch, run)
  local packet = run.handoff and run.state == 'budget_exhausted' and run.packet or false
  local is_news = (packet == false) ~= (batch.handoff == nil)
  if is_news then count('batches_stopped|' .. batch.agent, packet and 1 or -1) end
  pacing.set(batch, {handoff = packet, stopped_by = packet and run.id, width = false})
end

-- Has the sweep cancel the batch's runs. Jobs that have yet to arrive are no longer awaited.
function standing.begin_cancel(batch, by)
  if not pacing.is_whole(batch) then
    standing.add_live(batch, batch.stored - batch.total)
    if batch.claim then redis.call('DEL', key.idempotency(batch.claim)) end
    pacing.set(batch, {total = batch.stored, claim = false})
  end
  pacing.set(batch, {cancel = by, cancel_from = 0})
  redis.call('ZADD', key.batches_due, now, batch.id)
  signal(key.wake)
end

function standing.raise_cap(batch, cap)
  pacing.set(batch, {cap = math.max(cap, tonumber(batch.cap)), width = false})
end

-- For a run that a commit has just let go. `decision` is a person's, on the batch's handoff.
function standing.follow(run, was, decision)
  local batch = pacing.read(run.batch)
  if not batch then return end
  if decision.cap then standing.raise_cap(batch, decision.cap) end
  if decision.cancel then standing.begin_cancel(batch, decision.cancel) end
  -- A run that met the cap on a remote tool's worker ends only once it is back on its own queue.
  if run.id == batch.stopped_by and not args.stopping then open_or_close_handoff(batch, run) end
  recount(batch, run, was, standing.of(run, batch))

  redis.call('ZREM', key.batch_backlog(batch.id), run.id)
  -- A run that is put off by a rate limit stays active, or the next would only join it.
  local lacks_money = run.lacks_money and args.put_off
  local is_idle = run.place == 'ended' or (run.place == 'waiting' and not (run.deadline or args.put_off))
  if is_idle or lacks_money then redis.call('SREM', key.batch_active(batch.id), run.id) end
  headers.set(run, {lacks_money = false})
  if lacks_money then
    -- Any run that took its place would lack it too. This one's timer brings it back.
    pacing.set(batch, {width = math.max(1, pacing.active(batch))})
    return
  end
  if batch.width and run.place == 'ended' then pacing.set(batch, {width = batch.width + WIDER_PER_ENDING}) end
  pacing.let_in(batch)
end

-- For a run that is being erased. If its handoff was the batch's, the next run opens another.
function standing.forget(run)
  local was = standing.of(run)
  run.handoff = nil
  standing.follow(run, was, {})
end

return standing
