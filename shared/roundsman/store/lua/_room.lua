-- Room in Redis. Hosted servers deny INFO to scripts, so each heartbeat says what is used, and
-- scripts add what they store until the next.

local function read_room()
  local room = redis.call('HMGET', key.room, 'used', 'limit', 'held')
  return {tonumber(room[1] or 0), tonumber(room[2] or 0), tonumber(room[3] or 0)}
end

local function has_space(room, bytes)
  return room[2] == 0 or room[1] + room[3] + bytes <= room[2]
end

local function note_memory(memory)
  if memory.limit > 0 or redis.call('EXISTS', key.room) == 1 then
    redis.call('HSET', key.room, 'format', FORMAT, 'used', memory.used, 'limit', memory.limit)
  end
end
