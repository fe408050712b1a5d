#!lua flags=allow-oom
-- Pauses a schedule in the name of args.by, or with no name resumes it. Firings that fell in the
-- pause are not made up for.

local schedules = require('cron/schedules')

local schedule = schedules.find(args.id)
if not schedule then return false end
if (args.by ~= nil) == (schedule.paused_by ~= nil) then return true end

if args.by then
  schedules.set(schedule, {paused_by = args.by, paused_at = now, problem = false})
else
  schedules.set(schedule, {paused_by = false, paused_at = false, done = math.max(now, schedule.done + 0)})
end
schedules.look_at(schedule, now)
redis.call('HSET', key.counters, schedules.series(schedule, 'schedule_paused'), args.by and 1 or 0)
return true
