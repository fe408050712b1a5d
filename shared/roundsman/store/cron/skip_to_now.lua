#!lua flags=allow-oom
-- Moves every schedule on to the present, so that no firing that is past starts a run.

local schedules = require('cron/schedules')

for _, id in ipairs(redis.call('ZRANGE', key.schedules, 0, -1)) do
  local schedule = schedules.read(id)
  schedules.set(schedule, {done = math.max(now, schedule.done + 0)})
end
