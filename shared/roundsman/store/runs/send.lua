#!lua
-- Puts a message in a run's inbox. No version changes, so no result is fenced out.
-- Payload: the message.

local catalog = require('retention/catalog')
local headers = require('runs/headers')

local MAX_UNREAD = 100

local run, message = catalog.find(args.id), next_payload()
if not run then return reply{refusal = 'missing'} end

local earlier = redis.call('HGET', key.inbox(run.id), 'op:' .. args.op)
if earlier then return reply{refusal = earlier ~= args.digest and 'key_reused'} end

-- A message reopens a stopped run, so its sender must know of the stop.
local function is_by_sender(cancel)
  local name = args.canceller
  return name and (cancel == name or string.sub(cancel, 1, #name + 2) == name .. ' (')
end
if run.cancel and not is_by_sender(run.cancel) then
  return reply{refusal = 'stopped', stopping_by = run.cancel}
end
local was_stopped = headers.is_over(run) and not args.successes[run.state]
local must_have_seen = args.seen or (run.stopped_by and not is_by_sender(run.stopped_by))
if was_stopped and must_have_seen and (args.seen or args.shown) < tonumber(run.version) then
  return reply{refusal = 'stopped'}
end

if headers.unread_messages(run) >= MAX_UNREAD then return reply{refusal = 'inbox_full'} end

catalog.reinstate(run)
headers.set(run, {sent = (run.sent or 0) + 1})
redis.call('HSET', key.inbox(run.id), run.sent, message, 'op:' .. args.op, args.digest)
if run.place == 'ended' and not headers.is_at_rest(run) then
  redis.call('ZADD', key.due, now, run.id)
  signal(key.wake)
end
return reply{}
