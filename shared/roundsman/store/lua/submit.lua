#!lua
-- Accepts a job. Payload: the log's first record.

if redis.call('EXISTS', key.run(args.id)) == 1 then return {now, args.id} end

if args.claim then
  local claim = read_hash(key.claim(args.claim))
  if claim.run then return {now, claim.job == args.job and claim.run or false} end
  redis.call('HSET', key.claim(args.claim), 'format', FORMAT, 'run', args.id, 'job', args.job)
end

local PRIORITY_STEP = 1e13
local serial = redis.call('INCR', key.serial)
local run = {queue = args.queue, rank = serial - args.priority * PRIORITY_STEP}
redis.call('HSET', key.run(args.id),
  'format', FORMAT, 'agent', args.agent, 'tenant', args.tenant, 'queue', run.queue,
  'rank', run.rank, 'created', now, 'version', 1, 'op', args.op,
  'state', 'ready', 'rounds', 0, 'spent', 0, 'held', 0)
redis.call('XADD', key.log(args.id), '1-0', 'record', ARGV[4], 'op', args.op)
redis.call('ZADD', key.runs, serial, args.id)
redis.call('SADD', key.queues, run.queue)
enqueue(args.id, run)
signal(key.wake)
return {now, args.id}
