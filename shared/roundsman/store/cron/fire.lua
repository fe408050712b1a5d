#!lua flags=allow-oom
-- Starts a schedule's run, and moves the schedule past that firing in the same write. With no
-- `plan`, a person has asked for the run. With no `run`, no firing is to start one.
-- Payloads: the version of the schedule that the caller went by; then the run's content.

local accepting = require('runs/accepting')
local catalog = require('retention/catalog')
local queues = require('schedule/queues')
local schedules = require('cron/schedules')

local new, plan, spec = args.run, args.plan, next_payload()

local schedule = schedules.find(args.id)
if not schedule then return reply{outcome = 'missing'} end
local in_force, has_rival = schedules.in_force(schedule)

local function add_up(outcome, amount)
  if amount == 0 then return end
  schedules.count(schedule, outcome, amount)
  redis.call('HINCRBY', key.schedule(schedule.id), outcome, amount)
end

local function move_on()
  add_up('missed', plan.missed)
  schedules.set(schedule, {done = plan.done, next = plan.next, spec = spec, problem = false})
  -- While releases differ, the one in force may leave at any time, and another's times then apply.
  local recheck = has_rival and now + schedules.LOOK_AGAIN_MS or schedules.NEVER
  schedules.look_at(schedule, math.min(plan.next or schedules.NEVER, recheck))
end

-- It has ended, or a sub-agent's handoff holds it up.
local function has_stopped(run)
  if run.place == 'ended' then return true end
  for _, child in ipairs(redis.call('SMEMBERS', key.children(run.id))) do
    if has_stopped(catalog.find(child)) then return true end
  end
  return false
end

local function start()
  local earlier = catalog.find(new.id) and new.id or new.key and redis.call('HGET', key.idempotency(new.key.key), 'run')
  if earlier then return {outcome = 'repeated', run_id = earlier} end
  local last = not args.may_overlap and schedule.last_run and catalog.find(schedule.last_run)
  if last and not has_stopped(last) then return {outcome = 'skipped', run_id = last.id} end
  local refusal = args.is_full and 'store_full' or accepting.cap_reached(new) and 'queue_full'
  if refusal then return {outcome = refusal} end
  queues.enqueue(accepting.store(new))
  signal(key.wake)
  schedules.set(schedule, {last_run = new.id, last_at = now})
  schedules.count(schedule, plan and 'started' or 'manual', 1)
  return {outcome = 'started', run_id = new.id}
end

if not plan then return reply(start()) end

local is_current = plan.done_before == tonumber(schedule.done) and spec == in_force
if schedule.paused_by or not is_current or now > plan.expires then return reply{outcome = 'stale'} end

local result = new and start() or {outcome = 'idle'}
if result.outcome == 'store_full' or result.outcome == 'queue_full' then
  schedules.set(schedule, {problem = result.outcome})  -- it is still due, and is tried again
  schedules.count(schedule, 'refused', 1)
  return reply(result)
end
if result.outcome == 'skipped' then add_up('skipped', 1) end
if result.outcome == 'started' then count(schedules.series(schedule, 'schedule_delay_ms'), now - plan.fire) end
move_on()
return reply(result)
