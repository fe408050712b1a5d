#!lua
-- Lets in as many queued runs as the fleet has slots for, best rank first.
-- Answers with the next due time, and a message for each run.

local slots = capacity()
local messages = {}
for queue, total in pairs(slots) do
  local room = math.min(total - redis.call('SCARD', key.admitted(queue)), args.most)
  if room > 0 then
    for _, id in ipairs(redis.call('ZRANGE', key.queued(queue), 0, room - 1)) do
      local run = read_hash(key.run(id))
      redis.call('ZREM', key.queued(queue), id)
      redis.call('SADD', key.admitted(queue), id)
      mark_sent(id, run)
      messages[#messages + 1] = {id, tonumber(run.version), queue}
    end
  end
end

local first = redis.call('ZRANGE', key.due, 0, 0, 'WITHSCORES')
return {now, tonumber(first[2]) or false, messages}
