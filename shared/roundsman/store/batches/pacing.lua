-- A batch's hash, and the pace at which its runs are let into their tenant's line.
--
-- A batch has at most as many active runs as its queue has slots. The others wait in its backlog,
-- where they cost nothing and their clocks stand still. So a rate limit, an outage or the cap meets
-- only a few runs, however large the batch.
--
-- The hash has:
--   agent tenant scope queue created   as in a run's header
--   claim jobs     its idempotency key, and a digest of its jobs and its first cap
--   total stored   how many jobs it has, and how many have arrived. None starts until all have.
--   live ended:REASON handoffs   how its jobs stand
--   cap spent held
--   stopped_by     the run that first found the money spent. Its handoff is the batch's.
--   handoff        that run's packet, once it has ended
--   width          fewer active runs than slots, while the cap has no room for more holds
--   cancel cancel_from   who cancelled it, and the first job that has yet to be told
--   ready          how much of its backlog is counted as waiting for a slot

local headers = require('runs/headers')
local queues = require('schedule/queues')

local pacing = {}

-- Ranks. An active run stands behind a job of the lowest priority, and one that has never been
-- active stands behind those.
local ACTIVE, NEVER_ACTIVE, PRIORITIES = 101e13, 102e13, 100e13
local MOST_LET_IN = 8

-- Returns nil if there is no such batch.
function pacing.read(id)
  local batch = read_hash(key.batch(id))
  batch.id = id
  return batch.total and batch or nil
end

function pacing.set(batch, fields)
  write_hash(key.batch(batch.id), batch, fields)
end

function pacing.is_whole(batch)
  return tonumber(batch.stored) == tonumber(batch.total)
end

function pacing.active(batch)
  return redis.call('SCARD', key.batch_active(batch.id))
end

local function is_going(batch)
  return pacing.is_whole(batch) and not batch.stopped_by and not batch.cancel_from
end

local function room(batch)
  if not is_going(batch) then return 0 end
  local slots = tonumber(redis.call('HGET', key.slots, 'queue:' .. batch.queue) or 0)
  return math.max(1, math.min(slots, math.floor(batch.width or slots))) - pacing.active(batch)
end

local function activate(run)
  redis.call('SADD', key.batch_active(run.batch), run.id)
  redis.call('ZREM', key.batch_backlog(run.batch), run.id)
  if tonumber(run.rank) >= NEVER_ACTIVE then headers.set(run, {rank = ACTIVE + redis.call('INCR', key.turn)}) end
end

-- Makes a new run one of the batch's.
function pacing.enrol(run, batch)
  headers.set(run, {batch = batch.id, rank = NEVER_ACTIVE + PRIORITIES + run.rank})
end

function pacing.hold_back(run)
  queues.vacate(run, 'waiting')
  headers.set(run, {ready = false, sends = false})
  redis.call('ZADD', key.due, '+inf', run.id)
  redis.call('ZADD', key.batch_backlog(run.batch), run.rank, run.id)
end

-- Lets a few runs of the backlog into the line, if there is room. Each lets in more as it starts.
function pacing.let_in(batch)
  local backlog = key.batch_backlog(batch.id)
  for _ = 1, math.min(room(batch), MOST_LET_IN) do
    local id = redis.call('ZPOPMIN', backlog)[1]
    if not id then break end
    local run = headers.read(id)
    activate(run)
    if run.place == 'waiting' then queues.enqueue(run) end
  end

  -- Autoscalers read how many runs wait for a slot.
  local ready = is_going(batch) and not batch.width and redis.call('ZCARD', backlog) or 0
  if ready ~= tonumber(batch.ready or 0) then
    redis.call('HINCRBY', key.queues, batch.queue, ready - (batch.ready or 0))
    pacing.set(batch, {ready = ready})
  end
end

-- Whether a run that has come to the head of its line may start. If not, it joins the backlog.
-- A run is never held back if it would lose time by that, or if others wait for it: one whose
-- worker died may still hold money, or be the one that was to end with the batch's handoff.
function pacing.may_start(run)
  local batch = pacing.read(run.batch)
  if not batch then return true end
  redis.call('SREM', key.batch_active(batch.id), run.id)
  local may = run.deadline or run.cancel or tonumber(run.held) > 0 or run.id == batch.stopped_by or room(batch) > 0
  if may then activate(run) else pacing.hold_back(run) end
  pacing.let_in(batch)
  return may
end

return pacing
