#!lua flags=allow-oom
-- The one way in which a run changes: appends a record, and writes all that follows from it.
-- A worker shows its token. Without one, the run must not be leased.
-- Payloads: the record; its outline, or nothing; then the packet and the card for each of args.packets.
-- Uses _leases.lua.
-- Uses _indexes.lua.
-- Uses _handoffs.lua.
-- Uses _queues.lua.
-- Uses _money.lua.
-- Uses _broker.lua.
-- Uses _room.lua.
-- Uses _content.lua.

local BELL_MS = 2000

local id, version = args.id, args.version + 1
local name = key.run(id)
local run = read_hash(name)

local room = read_room()

local function answer(outcome)
  return {now, outcome, run.cancel or false, has_mail(run), run.room ~= nil or room[2] == 0, room}
end

if tonumber(run.version) ~= args.version then
  local written = redis.call('XRANGE', key.log(id), version .. '-0', version .. '-0')[1]
  local repeated = written and written[2][4] == args.op
  if not repeated then return answer('fenced') end
  return answer(args.place == 'sent' and 'sent' or 'ok')
end
if args.worker and is_on_offer(run, args.token) then grant_lease(id, run, args.token, args.worker) end
if run.token ~= args.token or run.archived then return answer('fenced') end
-- A child may have started, with no new version, since a dispatcher found none.
if not args.token and args.place ~= 'waiting' and redis.call('EXISTS', key.children(id)) == 1 then
  return answer('fenced')
end
if args.heard_all and args.heard < tonumber(run.sent or 0) then return answer('fenced') end
if args.held > tonumber(run.held) and args.spent + (run.spent_below or 0) + args.held > args.cap then
  return answer('over_budget')
end

append_line(id, version .. '-0', 'record', ARGV[4], args.op, ARGV[5])
if room[2] > 0 then room[1] = redis.call('HINCRBY', key.room, 'used', #ARGV[4]) end
if run.room and not args.room then
  room[3] = redis.call('HINCRBY', key.room, 'held', -run.room)
  redis.call('HDEL', name, 'room')
elseif args.room and not run.room and room[2] > 0 and has_space(room, args.room) then
  run.room, room[3] = args.room, redis.call('HINCRBY', key.room, 'held', args.room)
  redis.call('HSET', name, 'room', run.room)
end
show_above(id, run, version .. '-0')
pass_up(run, args.spent - run.spent, args.held - run.held)
local changes = {'version', version, 'op', args.op, 'state', args.state}
args.format = FORMAT
for _, field in ipairs({'format', 'rounds', 'spent', 'held', 'cap', 'deadline'}) do
  if args[field] and args[field] ~= tonumber(run[field] or '') then
    changes[#changes + 1], changes[#changes + 2] = field, args[field]
  end
end
redis.call('HSET', name, unpack(changes))
if run.lost_by or run.sends or run.packet then
  redis.call('HDEL', name, 'lost_by', 'sends', 'packet', 'handoff', 'deaf')
  run.sends = nil
end
if run.stopped_by and args.place ~= 'ended' then redis.call('HDEL', name, 'stopped_by') end
if run.deadline and not args.deadline then redis.call('HDEL', name, 'deadline') end
run.deadline = args.deadline

if args.heard > tonumber(run.heard or 0) then
  for number = (run.heard or 0) + 1, args.heard do redis.call('HDEL', key.inbox(id), number) end
  run.heard = args.heard
  redis.call('HSET', name, 'heard', run.heard)
end

for series, amount in pairs(args.counts) do count(series, amount) end
if next(args.usage) then
  local usage = key.usage(args.month .. ':' .. run.scope)
  if redis.call('EXISTS', usage) == 0 then
    redis.call('SADD', key.months, args.month)
    redis.call('SADD', key.spenders(args.month), run.tenant)
  end
  for series, amount in pairs(args.usage) do redis.call('HINCRBY', usage, series, amount) end
end

for i, packet in ipairs(args.packets or {}) do
  local json, card = ARGV[4 + 2 * i], ARGV[5 + 2 * i]
  redis.call('SET', key.packet(packet.id), json)
  file_handoff(run, packet, card)
  if packet.parcel then post_packet(run, packet.parcel, json) end
end

local listed_as = run.packet and run.state or 'live'
local list_as = args.place == 'ended' and args.state or 'live'
if list_as ~= listed_as then
  in_both_scopes(key.runs, run.scope, 'state:' .. listed_as, 'ZREM', id)
  in_both_scopes(key.runs, run.scope, 'state:' .. list_as, 'ZADD', run.serial, id)
end

if args.place == 'leased' then return answer('ok') end

if run.crashes then redis.call('HDEL', name, 'crashes') end
if args.place == 'sent' and not must_give_way(run) then
  redis.call('HDEL', name, 'token', 'owner')
  mark_sent(id, run, 'ready', now)
  if not is_broker() then return answer('sent') end
  send_message(id, version, run.queue)
  return answer('ok')
end

if args.place == 'sent' or args.place == 'queued' then
  enqueue(id, run, args.queue)
elseif args.place == 'waiting' then
  vacate(id, run, 'waiting')
  if args.token and args.queue then redis.call('HSET', name, 'queue', args.queue) end
  -- With no time to wake at, it waits for its children, who may have finished meanwhile.
  local has_children = redis.call('EXISTS', key.children(id)) == 1
  set_due(id, run, args.due or (has_children and now + LOOK_IN_MS or now))
else
  vacate(id, run, 'ended')
  redis.call('HSET', name, 'packet', args.packet)
  redis.call('XADD', key.bell(id), version .. '-0', 'rung', 1)
  redis.call('PEXPIRE', key.bell(id), BELL_MS)
  if args.handoff then redis.call('HSET', name, 'handoff', 1) end
  if args.deaf then redis.call('HSET', name, 'deaf', 1) end
  -- A cancel that lost the race with this ending still stands, if there is anything left to stop.
  local to_stop = args.handoff and args.state ~= 'user_cancel'
  if run.cancel and not to_stop and args.heard >= tonumber(run.sent_before_cancel) then
    if args.state == 'user_cancel' then redis.call('HSET', name, 'stopped_by', run.cancel) end
    run.cancel = nil
    redis.call('HDEL', name, 'cancel', 'sent_before_cancel')
  end
  if run.cancel or (has_mail(run) and not args.deaf) then
    redis.call('ZADD', key.due, now, id)
  elseif args.handoff and args.due then
    redis.call('ZADD', key.due, args.due, id)
  else
    redis.call('ZREM', key.due, id)
  end

  local parent = ancestors_of(run)[1]
  if not (parent or args.handoff) then redis.call('ZADD', key.resting, now, id) end
  if parent and not to_stop and redis.call('SREM', key.children(parent), id) == 1 then
    local last = redis.call('EXISTS', key.children(parent)) == 0
    if last and redis.call('HGET', key.run(parent), 'place') == 'waiting' then
      redis.call('ZADD', key.due, now, parent)
    end
  end
end

local others_wait = redis.call('EXISTS', key.turns(run.queue)) == 1 or tenant_cap(run.scope, 'max_running')
if others_wait or run.ancestors or redis.call('ZSCORE', key.due, id) then signal(key.wake) end
return answer('ok')
