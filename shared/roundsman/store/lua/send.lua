#!lua
-- Leaves a message in a run's inbox. The version stays as it is, so no result is fenced out.
-- Payload: the message.

local MAX_UNHEARD = 100

local run = read_hash(key.run(args.id))
if not run.place then return {now, 'missing'} end
local said = redis.sha1hex(ARGV[4])
local before = redis.call('HGET', key.inbox(args.id), 'op:' .. args.op)
if before then return {now, before == said and 'ok' or 'key_reused'} end

-- A message reopens a stopped run, so its sender must know of the stop.
local function is_own(cancel)
  local name = args.canceller
  return name and (cancel == name or string.sub(cancel, 1, #name + 2) == name .. ' (')
end
if run.cancel and not is_own(run.cancel) then return {now, 'stopping', run.cancel} end
local succeeded = run.state == 'completed' or run.state == 'end_turn'
local stopped = run.place == 'ended' and (run.state == 'user_cancel' or not (run.handoff or succeeded))
local must_have_seen = args.seen or (run.stopped_by and not is_own(run.stopped_by))
if stopped and must_have_seen and (args.seen or args.shown) < tonumber(run.version) then
  return {now, 'stopped'}
end

if (run.sent or 0) - (run.heard or 0) >= MAX_UNHEARD then return {now, 'full'} end

local number = redis.call('HINCRBY', key.run(args.id), 'sent', 1)
redis.call('HSET', key.inbox(args.id), number, ARGV[4], 'op:' .. args.op, said)
if run.place == 'ended' and not run.deaf then
  redis.call('ZADD', key.due, now, args.id)
  signal(key.wake)
end
return {now, 'ok'}
