#!lua flags=allow-oom
-- Keeps a result that came after its run stopped waiting. It needs no lease and changes no state.

if redis.call('EXISTS', key.run(args.id)) == 1 then
  redis.call('HSET', key.late(args.id), args.attempt, ARGV[4])
end
return {now}
