-- Redis's memory. Hosted servers deny INFO to scripts, so each heartbeat reports what is used, and
-- scripts add what they store until the next one.

local capacity = {}

function capacity.read()
  local used, limit, held = unpack(redis.call('HMGET', key.store_memory, 'used', 'limit', 'held'))
  return {used = tonumber(used or 0), limit = tonumber(limit or 0), held = tonumber(held or 0)}
end

function capacity.as_reply(memory)
  return {memory.used, memory.limit, memory.held}
end

function capacity.report(measured)
  if measured.limit > 0 or redis.call('EXISTS', key.store_memory) == 1 then
    redis.call('HSET', key.store_memory, 'format', FORMAT, 'used', measured.used, 'limit', measured.limit)
  end
end

function capacity.has_space(memory, bytes)
  return memory.limit == 0 or memory.used + memory.held + bytes <= memory.limit
end

function capacity.use(memory, bytes)
  if memory.limit > 0 then memory.used = redis.call('HINCRBY', key.store_memory, 'used', bytes) end
end

function capacity.hold(memory, bytes)
  memory.held = redis.call('HINCRBY', key.store_memory, 'held', bytes)
end

return capacity
