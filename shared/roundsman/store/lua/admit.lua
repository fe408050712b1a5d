#!lua
-- Lets in as many queued runs as the fleet has slots for: one from each tenant in turn, and a
-- tenant's best rank first. Answers with the next due time, and a message for each run.
-- Uses _fleet.lua.
-- Uses _queues.lua.

local messages = {}

local function admit_one(queue, scope, turn)
  if room_to_run(scope) <= 0 then
    redis.call('ZADD', key.parked(scope), turn, queue)
    redis.call('SADD', key.ever_parked, scope)
    return false
  end
  local id = redis.call('ZPOPMIN', line_of(queue, scope))[1]
  if not id then return false end

  local run = read_hash(key.run(id))
  count_queued(run, -1)
  take_slot(id, run)
  messages[#messages + 1] = {id, tonumber(run.version), queue}
  if redis.call('EXISTS', line_of(queue, scope)) == 1 then take_a_turn(queue, scope) end
  return true
end

local room, next_turn = {}, {}

local function look_at(queue)
  local first = room[queue] > 0 and redis.call('ZRANGE', key.turns(queue), 0, 0, 'WITHSCORES')[2]
  next_turn[queue] = first and tonumber(first) or nil
end

-- The oldest turn of any queue goes first, or a capped tenant would spend all its room in one.
local function next_queue()
  local best
  for queue, turn in pairs(next_turn) do
    if not best or turn < next_turn[best] then best = queue end
  end
  return best
end

for queue, total in pairs((capacity())) do
  room[queue] = math.min(total - redis.call('SCARD', key.admitted(queue)), args.most)
  look_at(queue)
end
for queue in next_queue do
  local scope, turn = unpack(redis.call('ZPOPMIN', key.turns(queue)))
  if admit_one(queue, scope, turn) then room[queue] = room[queue] - 1 end
  look_at(queue)
end

local first = redis.call('ZRANGE', key.due, 0, 0, 'WITHSCORES')
return {now, tonumber(first[2]) or false, messages}
