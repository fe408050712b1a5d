#!lua flags=allow-oom
-- The one way in which a run changes: appends a record, and writes all that follows from it.
-- A worker shows its token. Without one, the run must not be leased.
-- Payloads: the record, then one for each of args.packets.

local id, version = args.id, args.version + 1
local run = read_hash(key.run(id))

if tonumber(run.version) ~= args.version then
  local written = redis.call('XRANGE', key.log(id), version .. '-0', version .. '-0')[1]
  local repeated = written and written[2][4] == args.op
  return {now, repeated and 'ok' or 'fenced', run.cancel or false}
end
if run.token ~= args.token then return {now, 'fenced', false} end
if args.held > tonumber(run.held) and args.spent + args.held > args.cap then
  return {now, 'over_budget', false}
end

redis.call('XADD', key.log(id), version .. '-0', 'record', ARGV[4], 'op', args.op)
redis.call('HSET', key.run(id), 'format', FORMAT, 'version', version, 'op', args.op,
  'state', args.state, 'rounds', args.rounds, 'spent', args.spent, 'held', args.held)
redis.call('HDEL', key.run(id), 'lost_by', 'sends', 'deadline', 'packet', 'handoff')
run.deadline = args.deadline
if args.deadline then redis.call('HSET', key.run(id), 'deadline', args.deadline) end

for series, amount in pairs(args.counts) do count(series, amount) end
for i, packet in ipairs(args.packets) do
  redis.call('SET', key.packet(packet.id), ARGV[4 + i])
  if packet.open then
    -- The fraction keeps those of one millisecond in order.
    local newest = redis.call('ZRANGE', key.handoffs, -1, -1, 'WITHSCORES')[2]
    redis.call('ZADD', key.handoffs, 'NX', math.max(now, (newest or 0) + 1 / 1024), packet.id)
  else
    redis.call('ZREM', key.handoffs, packet.id)
  end
end

if args.place == 'leased' then return {now, 'ok', run.cancel or false} end

redis.call('HDEL', key.run(id), 'crashes')
if args.place == 'sent' then
  redis.call('HDEL', key.run(id), 'token', 'owner')
  mark_sent(id, run)
  return {now, 'ok', run.cancel or false}
end

if args.place == 'queued' then
  enqueue(id, run)
elseif args.place == 'waiting' then
  vacate(id, run, 'waiting')
  set_due(id, run, args.due)
else
  local packet = args.packets[#args.packets]
  vacate(id, run, 'ended')
  redis.call('HSET', key.run(id), 'packet', packet.id)
  if packet.open then redis.call('HSET', key.run(id), 'handoff', 1) end
  -- A cancel that lost the race with a handoff still stands.
  if not packet.open or args.state == 'user_cancel' then
    run.cancel = nil
    redis.call('HDEL', key.run(id), 'cancel')
  end
  if run.cancel or (packet.open and args.due) then
    set_due(id, run, args.due or now)
  else
    redis.call('ZREM', key.due, id)
  end
end
signal(key.wake)
return {now, 'ok', run.cancel or false}
