-- Moves runs between places. In each queue, tenants take turns, and each has its own line.

local LOOK_IN_MS = 600000
local RESEND_MS = 3000
local MAX_RESEND_MS = 60000
-- A host's own queue has workers for only as long as that host lives.
local HOST_QUEUE, HOST_LOOK_IN_MS = '^host%.', 2000

-- Nobody holds a run that is not leased, so the dispatcher must see its deadline and its cancel.
local function set_due(id, run, at)
  if run.cancel then at = now end
  redis.call('ZADD', key.due, math.min(at, tonumber(run.deadline) or at), id)
end

local function line_of(queue, scope) return key.queued(queue .. ':' .. scope) end

local function take_a_turn(queue, scope)
  redis.call('ZADD', key.turns(queue), 'NX', redis.call('INCR', key.turn), scope)
end

-- Gives their turns back to a tenant that had reached its cap on running.
local function unpark(scope)
  local parked = redis.call('ZRANGE', key.parked(scope), 0, -1, 'WITHSCORES')
  for i = 1, #parked, 2 do redis.call('ZADD', key.turns(parked[i]), parked[i + 1], scope) end
  if #parked > 0 then redis.call('DEL', key.parked(scope)) end
end

local function count_queued(run, change)
  redis.call('HINCRBY', key.tenant(run.scope), 'queued', change)
  local left = redis.call('HINCRBY', key.queues, run.queue, change)
  if left == 0 and string.find(run.queue, HOST_QUEUE) then redis.call('HDEL', key.queues, run.queue) end
end

local function vacate(id, run, place)
  redis.call('HSET', key.run(id), 'place', place)
  redis.call('HDEL', key.run(id), 'token', 'owner')
  if redis.call('SREM', key.admitted(run.queue), id) == 1 then
    redis.call('HINCRBY', key.tenant(run.scope), 'running', -1)
    unpark(run.scope)
  elseif redis.call('ZREM', line_of(run.queue, run.scope), id) == 1 then
    count_queued(run, -1)
    if redis.call('EXISTS', line_of(run.queue, run.scope)) == 0 then
      redis.call('ZREM', key.turns(run.queue), run.scope)
      redis.call('ZREM', key.parked(run.scope), run.queue)
    end
  end
end

local function enqueue(id, run, queue)
  vacate(id, run, 'queued')
  run.queue = queue or run.queue
  redis.call('HSET', key.run(id), 'queue', run.queue)
  redis.call('HSETNX', key.run(id), 'ready', now)
  redis.call('ZADD', line_of(run.queue, run.scope), run.rank, id)
  count_queued(run, 1)
  if not redis.call('ZSCORE', key.parked(run.scope), run.queue) then
    take_a_turn(run.queue, run.scope)
  end
  set_due(id, run, now + (string.find(run.queue, HOST_QUEUE) and HOST_LOOK_IN_MS or LOOK_IN_MS))
end

local function mark_sent(id, run, ...)
  local sends = (run.sends or 0) + 1
  redis.call('HSET', key.run(id), 'place', 'sent', 'sends', sends, ...)
  set_due(id, run, now + math.min(RESEND_MS * 2 ^ (sends - 1), MAX_RESEND_MS))
end

local function take_slot(id, run)
  redis.call('HINCRBY', key.tenant(run.scope), 'running', 1)
  redis.call('SADD', key.admitted(run.queue), id)
  mark_sent(id, run)
end

-- How many more runs the tenant may have running. Below zero if its cap was lowered.
local function room_to_run(scope)
  local cap = tenant_cap(scope, 'max_running')
  return cap and cap - (redis.call('HGET', key.tenant(scope), 'running') or 0) or math.huge
end

local function has_other(sorted_set, member)
  local first = redis.call('ZRANGE', sorted_set, 0, 1)
  return #first > 1 or (#first == 1 and first[1] ~= member)
end

-- A run keeps its slot from round to round, unless that would keep it from one with a better right.
local function must_give_way(run)
  if redis.call('EXISTS', key.turns(run.queue), key.capped) == 0 then return false end
  if has_other(key.turns(run.queue), run.scope) then return true end
  local room = room_to_run(run.scope)
  if room < 0 or (room == 0 and has_other(key.parked(run.scope), run.queue)) then return true end
  local best = redis.call('ZRANGE', line_of(run.queue, run.scope), 0, 0, 'WITHSCORES')[2]
  return best ~= nil and tonumber(best) < tonumber(run.rank)
end
