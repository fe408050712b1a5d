#!lua
-- Lets in as many queued runs as the fleet has slots for: one from each tenant in turn, and a
-- tenant's best rank first. Answers with the next due time, and a message for each run.
-- Uses _fleet.lua.
-- Uses _queues.lua.

local messages = {}

local function admit_one(queue, scope)
  local cap = tenant_cap(scope, 'max_running')
  if cap and tonumber(redis.call('HGET', key.tenant(scope), 'running') or 0) >= cap then
    redis.call('SADD', key.parked(scope), queue)
    redis.call('SADD', key.ever_parked, scope)
    return false
  end
  local id = redis.call('ZPOPMIN', line_of(queue, scope))[1]
  if not id then return false end

  local run = read_hash(key.run(id))
  count_queued(run, -1)
  redis.call('HINCRBY', key.tenant(scope), 'running', 1)
  redis.call('SADD', key.admitted(queue), id)
  mark_sent(id, run)
  messages[#messages + 1] = {id, tonumber(run.version), queue}
  if redis.call('EXISTS', line_of(queue, scope)) == 1 then take_a_turn(queue, scope) end
  return true
end

for queue, total in pairs((capacity())) do
  local room = math.min(total - redis.call('SCARD', key.admitted(queue)), args.most)
  while room > 0 do
    local scope = redis.call('ZPOPMIN', key.turns(queue))[1]
    if not scope then break end
    if admit_one(queue, scope) then room = room - 1 end
  end
end

local first = redis.call('ZRANGE', key.due, 0, 0, 'WITHSCORES')
return {now, tonumber(first[2]) or false, messages}
