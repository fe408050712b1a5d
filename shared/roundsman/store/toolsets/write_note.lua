#!lua
-- Writes one note of a memory, if there is room. Payloads: its title; the note, unless deleting.

local notes, title, note = key.memory(args.scope .. ':' .. args.memory), next_payload(), next_payload()
if not note then
  redis.call('HDEL', notes, title)
  return true
end

local number, bytes = 1, #title + #note
for _, other in ipairs(redis.call('HKEYS', notes)) do
  if other ~= title then
    number, bytes = number + 1, bytes + #other + redis.call('HSTRLEN', notes, other)
  end
end
if number > args.max_notes or bytes > args.max_bytes then return false end
redis.call('HSET', notes, title, note)
redis.call('SADD', key.memories(args.scope), args.memory)
return true
