#!lua flags=allow-oom
-- Appends live text after the run's last record. Payload: the text.

local run = redis.call('HMGET', key.run(args.id), 'token', 'version')
if run[1] == args.token then
  -- A repeat fails, since its position is taken.
  redis.pcall('XADD', key.log(args.id), run[2] .. '-' .. args.position, 'deltas', ARGV[4])
end
return {now}
