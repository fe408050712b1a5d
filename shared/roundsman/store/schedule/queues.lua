-- Moves runs between places. In each queue, tenants take turns, and each has its own line.

local caps = require('tenants/caps')
local headers = require('runs/headers')

local queues = {CHECK_MS = 600000, PARENT_CHECK_MS = 86400000, RESEND_MS = 3000}

local MAX_RESEND_MS, HOST_CHECK_MS = 60000, 2000

-- A host's or a release's own queue has workers for only as long as those workers live.
function queues.is_temporary(queue)
  return string.find(queue, '^host%.') ~= nil
end

-- No worker watches a run that is not leased, so the dispatcher must see its deadline and its cancel.
function queues.set_due(run, at)
  if run.cancel then at = now end
  redis.call('ZADD', key.due, math.min(at, tonumber(run.deadline) or at), run.id)
end

function queues.line_of(queue, scope)
  return key.queued(queue .. ':' .. scope)
end

function queues.take_a_turn(queue, scope)
  redis.call('ZADD', key.turns(queue), 'NX', redis.call('INCR', key.turn), scope)
end

-- Gives its turns back to a tenant that had reached its cap on running.
function queues.unpark(scope)
  local parked = redis.call('ZRANGE', key.parked(scope), 0, -1, 'WITHSCORES')
  for i = 1, #parked, 2 do redis.call('ZADD', key.turns(parked[i]), parked[i + 1], scope) end
  if #parked > 0 then redis.call('DEL', key.parked(scope)) end
end

local function count_queued(run, change)
  -- A batch's runs must not use up the room that max_queued gives the tenant's other jobs.
  if not run.batch then redis.call('HINCRBY', key.tenant(run.scope), 'queued', change) end
  local left = redis.call('HINCRBY', key.queues, run.queue, change)
  if left == 0 and queues.is_temporary(run.queue) then redis.call('HDEL', key.queues, run.queue) end
end

local function set_scheduled(run, is_scheduled)
  local change = is_scheduled and 1 or -1
  headers.set(run, {scheduled = is_scheduled and 1})
  redis.call('HINCRBY', key.tenant(run.scope), 'scheduled', change)
  count('runs_scheduled|' .. run.agent, change)
end

function queues.is_before_start(run)
  return run.start_at and tonumber(run.start_at) > now
end

-- Takes away the run's lease, and its slot or its position in line.
function queues.vacate(run, place)
  local line = queues.line_of(run.queue, run.scope)
  headers.set(run, {place = place, token = false, owner = false})
  if run.scheduled then set_scheduled(run, false) end
  if redis.call('SREM', key.admitted(run.queue), run.id) == 1 then
    redis.call('HINCRBY', key.tenant(run.scope), 'running', -1)
    queues.unpark(run.scope)
  elseif redis.call('ZREM', line, run.id) == 1 then
    count_queued(run, -1)
    if redis.call('EXISTS', line) == 0 then
      redis.call('ZREM', key.turns(run.queue), run.scope)
      redis.call('ZREM', key.parked(run.scope), run.queue)
    end
  end
end

-- Whatever sends a run on, it gets no place in line before its start.
function queues.enqueue(run, queue)
  if queues.is_before_start(run) then
    queues.wait(run, tonumber(run.start_at))
    return set_scheduled(run, true)
  end
  queues.vacate(run, 'queued')
  headers.set(run, {queue = queue or run.queue, ready = run.ready or now})
  redis.call('ZADD', queues.line_of(run.queue, run.scope), run.rank, run.id)
  count_queued(run, 1)
  if not redis.call('ZSCORE', key.parked(run.scope), run.queue) then
    queues.take_a_turn(run.queue, run.scope)
  end
  queues.set_due(run, now + (queues.is_temporary(run.queue) and HOST_CHECK_MS or queues.CHECK_MS))
end

-- With no time to wake at, the run waits for its children, who may have finished meanwhile.
function queues.wait(run, until_ms)
  queues.vacate(run, 'waiting')
  local has_children = redis.call('EXISTS', key.children(run.id)) == 1
  queues.set_due(run, until_ms or (has_children and now + queues.PARENT_CHECK_MS or now))
end

local function mark_sent(run)
  headers.set(run, {place = 'sent', sends = (run.sends or 0) + 1})
  queues.set_due(run, now + math.min(queues.RESEND_MS * 2 ^ (run.sends - 1), MAX_RESEND_MS))
end

-- For a run that has just been taken from the head of its line.
function queues.take_slot(run)
  count_queued(run, -1)
  redis.call('HINCRBY', key.tenant(run.scope), 'running', 1)
  redis.call('SADD', key.admitted(run.queue), run.id)
  mark_sent(run)
end

-- For a run whose round is over, and whose next round is sent at once by its `owner`.
function queues.keep_slot(run)
  headers.set(run, {token = false, ready = now})
  mark_sent(run)
end

function queues.note_slots(queue, slots)
  if queues.is_temporary(queue) or tonumber(redis.call('HGET', key.slots, 'queue:' .. queue) or 0) == slots then
    return
  end
  redis.call('HSET', key.slots, 'format', FORMAT, 'queue:' .. queue, slots)
end

-- The share of a queue's slots that are taken, as text: Redis would round a number down.
function queues.load(queue)
  local slots = tonumber(redis.call('HGET', key.slots, 'queue:' .. queue) or 0)
  return tostring(redis.call('SCARD', key.admitted(queue)) / math.max(slots, 1))
end

-- How many more runs the tenant may have running. It is negative if the cap was lowered.
function queues.slots_left(scope)
  local cap = caps.get(scope, 'max_running')
  return cap and cap - (redis.call('HGET', key.tenant(scope), 'running') or 0) or math.huge
end

local function has_other(sorted_set, member)
  local first = redis.call('ZRANGE', sorted_set, 0, 1)
  return #first > 1 or (#first == 1 and first[1] ~= member)
end

-- A run keeps its slot from round to round, unless another run has a better right to it.
function queues.must_give_way(run)
  if redis.call('EXISTS', key.turns(run.queue), key.capped) == 0 then return false end
  if has_other(key.turns(run.queue), run.scope) then return true end
  local left = queues.slots_left(run.scope)
  if left < 0 or (left == 0 and has_other(key.parked(run.scope), run.queue)) then return true end
  local best = redis.call('ZRANGE', queues.line_of(run.queue, run.scope), 0, 0, 'WITHSCORES')[2]
  return best ~= nil and tonumber(best) < tonumber(run.rank)
end

return queues
