#!lua flags=allow-oom
-- Appends live text after the run's last record. Payload: the text.

local run = read_hash(key.run(args.id))
if run.token == args.token then
  local line = run.version .. '-' .. args.position
  -- A repeat fails, since its position is taken.
  if redis.pcall('XADD', key.log(args.id), line, 'deltas', ARGV[4]) == line then
    show_above(args.id, run, line)
  end
end
return {now}
