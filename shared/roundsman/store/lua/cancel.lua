#!lua flags=allow-oom
-- Asks a run, and every live run below it, to stop. No version changes, so a result on its way is
-- not fenced out.

local function cancel(id)
  local run = read_hash(key.run(id))
  if not run.place then return 'missing' end
  local over = run.place == 'ended' and (not run.handoff or run.state == 'user_cancel')
  if over and not has_mail(run) then return 'over' end

  redis.call('HSET', key.run(id), 'cancel', args.by, 'sent_before_cancel', run.sent or 0)
  if run.place == 'leased' then
    signal(key.nudge(run.owner))
  else
    redis.call('ZADD', key.due, now, id)
    signal(key.wake)
  end
  for _, child in ipairs(redis.call('SMEMBERS', key.children(id))) do cancel(child) end
  return 'asked'
end

return {now, cancel(args.id)}
