#!lua flags=allow-oom
-- Asks a run to stop. The version stays as it is, so a result on its way is not fenced out.

local run = read_hash(key.run(args.id))
if not run.place then return {now, 'missing'} end
if run.place == 'ended' and (not run.handoff or run.state == 'user_cancel')
    and not has_mail(run) then
  return {now, 'over'}
end

redis.call('HSET', key.run(args.id), 'cancel', args.by, 'sent_before_cancel', run.sent or 0)
if run.place == 'leased' then
  signal(key.nudge(run.owner))
else
  redis.call('ZADD', key.due, now, args.id)
  signal(key.wake)
end
return {now, 'asked'}
