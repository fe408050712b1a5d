#!lua flags=allow-oom
-- Reads those of the schedules that exist.

local schedules = require('cron/schedules')

local found = {}
for _, id in ipairs(args.ids) do
  local schedule = schedules.find(id)
  if schedule then
    local spec = schedules.in_force(schedule)
    found[#found + 1] = reply{
      id = id, agent = schedule.agent, name = schedule.name, spec = spec or schedule.spec,
      after = schedules.pending_after(schedule), problem = not spec and 'no_worker' or schedule.problem,
      paused_by = schedule.paused_by, paused_at = schedule.paused_at,
      last_run = schedule.last_run, last_at = schedule.last_at,
      skipped = schedule.skipped, missed = schedule.missed,
    }
  end
end
return found
