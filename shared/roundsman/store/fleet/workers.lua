-- Which workers are alive, by their heartbeats and their watchdogs.

local workers = {}

local MOST_GRACE_MS, LEAST_GRACE_MS, LONGEST_SERIES_MS = 5000, 1000, 60000

-- Dispatchers sweep all the time, so a sweep that is overdue means that Redis was frozen,
-- restarting or failing over. Returns when the last such stall began, and until when workers may
-- take to be heard again.
local function last_stall()
  local stall = read_hash(key.stall)
  local began, grace_until = tonumber(stall.began or 0), tonumber(stall.grace_until or 0)
  local expected = tonumber(stall.sweep_by or now)
  if now <= expected then return began, grace_until end
  if expected > grace_until or expected - began > LONGEST_SERIES_MS then began = expected end
  return began, now + math.min(LEAST_GRACE_MS + now - expected, MOST_GRACE_MS)
end

function workers.expect_sweep(within_ms)
  local sweep_by = tonumber(redis.call('HGET', key.stall, 'sweep_by') or 0)
  if now + within_ms - sweep_by < within_ms / 4 then return end  -- near enough, and it saves a sync
  local began, grace_until = last_stall()
  redis.call('HSET', key.stall, 'format', FORMAT, 'began', began, 'grace_until', grace_until,
    'sweep_by', now + within_ms)
end

-- Whether a sign of life that was good until that time still counts, allowing for a stall.
function workers.still_counts(until_ms)
  if tonumber(until_ms or 0) > now then return true end
  local began, grace_until = last_stall()
  return now < grace_until and tonumber(until_ms or 0) > began
end

function workers.heartbeat_of(worker)
  local json = redis.call('HGET', key.workers, worker)
  return json and cjson.decode(json) or {expires_ms = 0, slots = -1}
end

-- A silent worker may only be cut off. It is gone once its watchdog says so, or after `silence_ms`.
function workers.may_exist(worker, silence_ms)
  local heard_until = redis.call('HGET', key.process(worker), 'exists_until')
  return workers.still_counts(workers.heartbeat_of(worker).expires_ms)
    or (heard_until and workers.still_counts(heard_until + silence_ms))
end

-- Whether its heartbeat or its watchdog says that it has neither died nor been paused.
function workers.is_running(worker)
  return workers.still_counts(workers.heartbeat_of(worker).expires_ms)
    or workers.still_counts(redis.call('HGET', key.process(worker), 'spared_until'))
end

-- A worker loses no lease while it cannot be heard, because Redis stalled or because its own
-- threads are starved. One whose heartbeat is on time has dropped any lease that it did not renew.
function workers.is_spared(worker)
  local beat = workers.heartbeat_of(worker)
  if beat.expires_ms - now > (beat.lease_ms or 0) / 2 then return false end
  return workers.is_running(worker)
end

-- The latest heartbeat of each worker that is live, or that only a stall may have silenced. Ask this
-- before giving up on a worker.
function workers.presumed_live()
  local beats = {}
  for worker, json in pairs(read_hash(key.workers)) do
    local beat = cjson.decode(json)
    if workers.still_counts(beat.expires_ms) then
      beats[worker] = beat
    else
      redis.call('HDEL', key.workers, worker)
    end
  end
  return beats
end

-- The latest heartbeat of each live worker.
function workers.live()
  local beats = {}
  for worker, beat in pairs(workers.presumed_live()) do
    if beat.expires_ms > now then beats[worker] = beat end
  end
  return beats
end

-- The slots of those workers, or else of the live ones, and how many of them are busy, by queue.
function workers.slots(beats)
  local slots, busy = {}, {}
  for _, beat in pairs(beats or workers.live()) do
    for _, queue in ipairs(beat.queues) do
      slots[queue] = (slots[queue] or 0) + beat.slots
      busy[queue] = (busy[queue] or 0) + math.min(beat.busy, beat.slots)
    end
  end
  return slots, busy
end

return workers
