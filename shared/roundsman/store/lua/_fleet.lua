-- The slots of live workers, and how many of them are busy, by queue.

local function capacity()
  local slots, busy = {}, {}
  for worker, json in pairs(read_hash(key.workers)) do
    local beat = cjson.decode(json)
    if beat.expires_ms <= now then
      redis.call('HDEL', key.workers, worker)
    else
      for _, queue in ipairs(beat.queues) do
        slots[queue] = (slots[queue] or 0) + beat.slots
        busy[queue] = (busy[queue] or 0) + math.min(beat.busy, beat.slots)
      end
    end
  end
  return slots, busy
end
