-- The fleet's workers, as their heartbeats and their watchdogs show them.

-- Dispatchers sweep all the time, so a sweep that is overdue means that the store was away: frozen,
-- restarting or failing over. Returns when the last such stall began, and until when workers may
-- take to be heard again.
local function last_stall()
  local MOST_GRACE_MS, LEAST_GRACE_MS, LONGEST_SERIES_MS = 5000, 1000, 60000
  local stall = read_hash(key.stall)
  local began, grace_until = tonumber(stall.began or 0), tonumber(stall.grace_until or 0)
  local expected = tonumber(stall.sweep_by or now)
  if now <= expected then return began, grace_until end
  if expected > grace_until or expected - began > LONGEST_SERIES_MS then began = expected end
  return began, now + math.min(LEAST_GRACE_MS + now - expected, MOST_GRACE_MS)
end

-- Whether a sign of life that was good until that time still counts.
local function still_counts(until_ms)
  if tonumber(until_ms or 0) > now then return true end
  local began, grace_until = last_stall()
  return now < grace_until and tonumber(until_ms or 0) > began
end

local function heartbeat_of(worker)
  local json = redis.call('HGET', key.workers, worker)
  return json and cjson.decode(json) or {expires_ms = 0}
end

-- The latest heartbeat of each live worker.
local function heartbeats()
  local beats = {}
  for worker, json in pairs(read_hash(key.workers)) do
    local beat = cjson.decode(json)
    if beat.expires_ms > now then
      beats[worker] = beat
    elseif not still_counts(beat.expires_ms) then
      redis.call('HDEL', key.workers, worker)
    end
  end
  return beats
end

-- The slots of live workers, and how many of them are busy, by queue.
local function capacity()
  local slots, busy = {}, {}
  for _, beat in pairs(heartbeats()) do
    for _, queue in ipairs(beat.queues) do
      slots[queue] = (slots[queue] or 0) + beat.slots
      busy[queue] = (busy[queue] or 0) + math.min(beat.busy, beat.slots)
    end
  end
  return slots, busy
end
