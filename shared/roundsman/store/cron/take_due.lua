#!lua flags=allow-oom
-- Returns the schedules that a dispatcher must look at, and when the next one falls due. Each is
-- due again in a few seconds, in case that dispatcher dies.

local schedules = require('cron/schedules')

local RESTART_MS = 600000  -- one that is back within this long was not removed on purpose
local REMOVED_KEPT_MS = 30 * 86400000

local function forget_old_releases(schedule)
  local gone = {}
  for field in pairs(schedule) do
    local release = string.match(field, '^since:(.+)')
    if release and redis.call('EXISTS', key.release(release)) == 0 then
      gone['spec:' .. release], gone[field] = false, false
    end
  end
  schedules.set(schedule, gone)
end

-- It is kept for a while, so that a rollback finds its pause.
local function retire(schedule)
  schedules.set(schedule, {removed = schedule.removed or now})
  redis.call('HDEL', key.counters, schedules.series(schedule, 'schedule_paused'))
  if now < schedule.removed + REMOVED_KEPT_MS then
    return schedules.look_at(schedule, schedule.removed + REMOVED_KEPT_MS)
  end
  redis.call('DEL', key.schedule(schedule.id))
  redis.call('SREM', key.schedules_of(schedule.agent), schedule.id)
  redis.call('ZREM', key.schedules, schedule.id)
end

local function reinstate(schedule)
  local starts_afresh = schedule.registered - schedule.removed > RESTART_MS
  schedules.set(schedule, {removed = false, done = starts_afresh and schedule.registered or schedule.done})
  if schedule.paused_by then redis.call('HSET', key.counters, schedules.series(schedule, 'schedule_paused'), 1) end
end

local due = {}
for _, id in ipairs(redis.call('ZRANGE', key.schedules, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)) do
  local schedule = schedules.read(id)
  local spec = schedules.in_force(schedule)
  if spec and schedule.removed then reinstate(schedule) end
  if schedules.is_removed(schedule) then
    retire(schedule)
  elseif schedule.paused_by or not spec then
    schedules.look_at(schedule, schedules.NEVER)  -- until it is resumed, or a worker comes
  else
    forget_old_releases(schedule)
    schedules.look_at(schedule, now + schedules.LOOK_AGAIN_MS)
    due[#due + 1] = reply{
      id = id, agent = schedule.agent, name = schedule.name, spec = spec, created = schedule.created,
      done = schedule.done, after = schedules.pending_after(schedule), now = now,
    }
  end
end

local first = tonumber(redis.call('ZRANGE', key.schedules, 0, 0, 'WITHSCORES')[2] or schedules.NEVER)
return reply{due = due, next_due_ms = first < schedules.NEVER and first}
