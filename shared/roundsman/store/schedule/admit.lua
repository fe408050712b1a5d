#!lua
-- Gives queued runs the fleet's free slots: one run of each tenant in turn, best rank first.

local headers = require('runs/headers')
local pacing = require('batches/pacing')
local queues = require('schedule/queues')
local workers = require('fleet/workers')

local MOST_HELD_BACK = 100

local messages, free_slots, next_turn, held_back = {}, {}, {}, 0

local function admit_one(queue, scope, turn)
  if queues.slots_left(scope) <= 0 then
    redis.call('ZADD', key.parked(scope), turn, queue)
    redis.call('SADD', key.ever_parked, scope)
    return
  end
  local line = queues.line_of(queue, scope)
  local id = redis.call('ZPOPMIN', line)[1]
  if not id then return end
  local run = headers.read(id)
  queues.take_slot(run)
  if not run.batch or pacing.may_start(run) then
    free_slots[queue] = free_slots[queue] - 1
    messages[#messages + 1] = {id, run.version, queue}
  else
    held_back = held_back + 1
  end
  if redis.call('EXISTS', line) == 1 then queues.take_a_turn(queue, scope) end
end

local function find_next_turn(queue)
  local first = free_slots[queue] > 0 and redis.call('ZRANGE', key.turns(queue), 0, 0, 'WITHSCORES')[2]
  next_turn[queue] = first and tonumber(first) or nil
end

-- The oldest turn of any queue goes first, or a capped tenant would use all its slots in one queue.
local function next_queue()
  local best
  for queue, turn in pairs(next_turn) do
    if not best or turn < next_turn[best] then best = queue end
  end
  return best
end

for queue, total in pairs((workers.slots())) do
  queues.note_slots(queue, total)
  free_slots[queue] = math.min(total - redis.call('SCARD', key.admitted(queue)), args.most)
  find_next_turn(queue)
end
for queue in next_queue do
  admit_one(queue, unpack(redis.call('ZPOPMIN', key.turns(queue))))
  if held_back == MOST_HELD_BACK then return reply{messages = messages, next_due_ms = now} end
  find_next_turn(queue)
end

local function first_due(due)
  return tonumber(redis.call('ZRANGE', due, '-inf', '(+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2] or math.huge)
end

local next_due = math.min(first_due(key.due), first_due(key.batches_due))
return reply{messages = messages, next_due_ms = next_due < math.huge and next_due}
