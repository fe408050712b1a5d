-- A schedule's hash, and which release's version of it is in force.
--
--   agent name created   its id is AGENT:NAME
--   spec:R since:R       how the release R declares it, and when that release first did
--   spec           the version that was last in force
--   timing job     digests of the newest version, by which one with no name is known again
--   queue dropped registered   from the last worker to register its agent: the agent's queue,
--                  whether that worker lacks the schedule, and when it registered
--   done           no firing up to this time is left to deal with
--   next           the first firing after that, by the version that was then in force
--   paused_by paused_at
--   removed        since when no worker that serves its agent has had it
--   last_run last_at     the last run that it started
--   skipped missed       how many firings got no run
--   problem        why the firing that is due cannot start its run
--
-- Its score in `key.schedules` is when a dispatcher must next look at it.

local workers = require('fleet/workers')

local schedules = {NEVER = 9e15, LOOK_AGAIN_MS = 5000}

local live_workers

-- Returns nil if there is no such schedule.
function schedules.read(id)
  local schedule = read_hash(key.schedule(id))
  schedule.id = id
  return schedule.agent and schedule or nil
end

function schedules.set(schedule, fields)
  write_hash(key.schedule(schedule.id), schedule, fields)
end

function schedules.look_at(schedule, at)
  redis.call('ZADD', key.schedules, at, schedule.id)
end

function schedules.series(schedule, metric)
  return metric .. '|' .. schedule.agent .. '|' .. schedule.name
end

function schedules.count(schedule, outcome, amount)
  count(schedules.series(schedule, 'schedule_firings') .. '|' .. outcome, amount)
end

local function beats()
  live_workers = live_workers or workers.live()
  return live_workers
end

local function has(list, wanted)
  for _, item in ipairs(list) do
    if item == wanted then return true end
  end
  return false
end

-- The version of the newest release that has it and a live worker, and whether another differs.
function schedules.in_force(schedule)
  local newest, newest_since, has_rival = nil, -1, false
  for _, beat in pairs(beats()) do
    local spec = beat.release and schedule['spec:' .. beat.release]
    if spec then
      local since = tonumber(schedule['since:' .. beat.release])
      has_rival = has_rival or (newest ~= nil and spec ~= newest)
      if since > newest_since then newest, newest_since = spec, since end
    end
  end
  return newest, has_rival
end

-- With no version in force, a deploy has removed it, or else its workers are only away.
function schedules.is_removed(schedule)
  if schedules.in_force(schedule) then return false end
  for _, beat in pairs(beats()) do
    if has(beat.agents, schedule.agent) and has(beat.queues, schedule.queue) then return true end
  end
  return schedule.dropped ~= nil or redis.call('HEXISTS', key.manifests, schedule.agent) == 0
end

-- Returns nil for one that was removed, too.
function schedules.find(id)
  local schedule = schedules.read(id)
  return schedule and not schedules.is_removed(schedule) and schedule or nil
end

-- The time after which its firings are still to be dealt with. If a deploy has changed its times,
-- the new ones that came before the deploy were not missed.
function schedules.pending_after(schedule)
  return math.max(schedule.done + 0, math.min((schedule.next or 0) - 1, schedule.registered + 0))
end

-- For a worker that was not live until now. Its release's schedules may have had no worker.
function schedules.welcome(release)
  if redis.call('EXISTS', key.schedules) == 0 then return end
  for _, beat in pairs(beats()) do
    if beat.release == release then return end
  end
  for _, id in ipairs(redis.call('ZRANGE', key.schedules, 0, -1)) do schedules.look_at({id = id}, now) end
end

return schedules
