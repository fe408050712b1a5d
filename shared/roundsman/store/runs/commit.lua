#!lua flags=allow-oom
-- The one way in which a run changes: appends a record, and writes all that follows from it.
-- A worker must show its lease's token. Without a token, the run must not be leased.
-- Payloads: the record; its outline; any live text that comes before it; then the packet
-- and the summary of each of args.packets; last, each of args.notices.

local breakers = require('breakers/breakers')
local caps = require('tenants/caps')
local capacity = require('fleet/capacity')
local handoffs = require('lists/handoffs')
local headers = require('runs/headers')
local indexes = require('lists/indexes')
local logs = require('runs/logs')
local posting = require('outbox/posting')
local queues = require('schedule/queues')
local signals = require('signals/signals')

local ENDING_SIGNAL_MS, MINUTE_MS = 2000, 60000

local run, state, version = headers.read(args.id), args.state, args.version + 1
local item_id, memory = version .. '-0', capacity.read()

local function answer(outcome)
  return reply{
    outcome = outcome,
    load = outcome == 'sent' and run and queues.load(run.queue),
    cancelled_by = run and run.cancel,
    holds_room = memory.limit == 0 or (run and run.room ~= nil),
    memory = capacity.as_reply(memory),
  }
end

local function is_repeat()
  local written = redis.call('XRANGE', key.log(args.id), item_id, item_id)[1]
  if written then return written[2][4] == args.op end
  local cold = require('retention/catalog').find(args.id)
  return cold and tonumber(cold.version) == version and cold.op == args.op
end

local function is_fenced()
  if run.token ~= args.token or headers.is_cold(run) then return true end
  -- If Redis lost the last record that the caller read, another may now have its version.
  if run.op ~= args.follows then return true end
  if args.read_all and state.heard < tonumber(run.sent or 0) then return true end
  -- A child may have started, with no new version, since a dispatcher found none.
  return not args.token and args.place ~= 'waiting' and redis.call('EXISTS', key.children(run.id)) == 1
end

local function is_over_budget()
  return state.held > tonumber(run.held) and state.spent + (run.spent_below or 0) + state.held > state.cap
end

local function append_record()
  local record, outline = next_payload(), next_payload()
  if args.live_text then logs.append_live_text(run, args.live_text, next_payload()) end
  logs.append(run.id, item_id, 'record', record, outline, args.op)
  logs.show_to_ancestors(run, item_id)
  capacity.use(memory, #record)
end

local function hold_or_release_room()
  if run.room and not args.room then
    capacity.hold(memory, -run.room)
    headers.set(run, {room = false})
  elseif args.room and not run.room and memory.limit > 0 and capacity.has_space(memory, args.room) then
    capacity.hold(memory, args.room)
    headers.set(run, {room = args.room})
  end
end

-- Spend goes into the trend once a minute, and when the run waits or ends, so that most rounds skip it.
-- Until then the header has the minute, and what the run had spent before. Call this before it changes.
local function note_spend_for_trend()
  local minute = math.floor(now / MINUTE_MS)
  if run.uncounted_minute and tonumber(run.uncounted_minute) ~= minute then
    require('trends/counting').add_spend(run)
  end
  if not run.uncounted_minute and state.spent ~= tonumber(run.spent) then
    headers.set(run, {uncounted_from = run.spent, uncounted_minute = minute})
  end
end

local function add_to_trend()
  local has_spend = run.uncounted_minute and (args.place == 'waiting' or args.place == 'ended')
  if not (has_spend or args.events) then return end
  local counting = require('trends/counting')
  if has_spend then counting.add_spend(run) end
  for _, event in ipairs(args.events or {}) do counting.add_event(run, event) end
end

local function update_header()
  local listed_as = indexes.state_of(run)
  caps.pass_up(run, state.spent - run.spent, state.held - run.held)
  for number = (run.heard or 0) + 1, state.heard do redis.call('HDEL', key.inbox(run.id), number) end
  headers.set_state(run, state, version)
  if not run.packet then headers.set(run, {stopped_by = false}) end
  indexes.relist(run, listed_as)
end

local function add_to_totals()
  for series, amount in pairs(args.counts) do count(series, amount) end
  if not next(args.usage) then return end
  local usage = key.usage(args.month .. ':' .. run.scope)
  if redis.call('EXISTS', usage) == 0 then
    redis.call('SADD', key.months, args.month)
    redis.call('SADD', key.spenders(args.month), run.tenant)
  end
  for series, amount in pairs(args.usage) do redis.call('HINCRBY', usage, series, amount) end
end

local function store_packets()
  for _, packet in ipairs(args.packets) do
    local json = next_payload()
    redis.call('SET', key.packet(packet.id), json)
    handoffs.file(run, packet, next_payload())
    if packet.delivery then posting.post(run, packet, json) end
  end
end

-- A call may begin once this commit is stored. After a pause, its lease may have expired with no
-- takeover yet, and the heartbeat that follows may not know of it.
local function renew_lease_if_short()
  local expires = tonumber(redis.call('ZSCORE', key.due, run.id) or 0)
  if expires < now + args.lease_ms / 2 then redis.call('ZADD', key.due, now + args.lease_ms, run.id) end
end

local function wake_parent_if_last(parent)
  local was_last = redis.call('SREM', key.children(parent), run.id) == 1
    and redis.call('EXISTS', key.children(parent)) == 0
  if was_last and redis.call('HGET', key.run(parent), 'place') == 'waiting' then
    redis.call('ZADD', key.due, now, parent)
  end
end

local function end_run()
  queues.vacate(run, 'ended')
  redis.call('XADD', key.ending_signal(run.id), item_id, 'rung', 1)
  redis.call('PEXPIRE', key.ending_signal(run.id), ENDING_SIGNAL_MS)

  -- A cancel that lost the race with this ending still stands, if there is anything left to stop.
  if run.cancel and headers.is_over(run) and state.heard >= tonumber(run.sent_before_cancel) then
    local stopped_by = run.state == 'user_cancel' and run.cancel
    headers.set(run, {cancel = false, sent_before_cancel = false, stopped_by = stopped_by})
  end
  if not headers.is_at_rest(run) then
    redis.call('ZADD', key.due, now, run.id)
  elseif run.handoff and args.due then
    redis.call('ZADD', key.due, args.due, run.id)
  else
    redis.call('ZREM', key.due, run.id)
  end

  if run.signals and headers.is_over(run) then signals.drop(run.id, signals.kept(run.id)) end
  local parent = headers.ancestors(run)[1]
  if not (parent or run.handoff) then redis.call('ZADD', key.finished, now, run.id) end
  if parent and headers.is_over(run) then wake_parent_if_last(parent) end
end

local function wake_dispatcher_if_needed()
  local others_wait = redis.call('EXISTS', key.turns(run.queue)) == 1 or caps.get(run.scope, 'max_running')
  if others_wait or run.ancestors or redis.call('ZSCORE', key.due, run.id) then signal(key.wake) end
end

if not run or tonumber(run.version) ~= args.version then
  if not is_repeat() then return answer('fenced') end
  return answer(args.place == 'sent' and 'sent' or 'ok')
end
if is_fenced() then return answer('fenced') end
if is_over_budget() then return answer('over_budget') end

if args.answered then breakers.note_answer(args.answered) end
local standing = run.batch and require('batches/standing')
local in_batch = standing and standing.of(run)
append_record()
hold_or_release_room()
note_spend_for_trend()
update_header()
add_to_totals()
add_to_trend()
store_packets()
for _, notice in ipairs(args.notices or {}) do posting.post_notice(run, notice, next_payload()) end
signals.drop(run.id, args.signals_taken or {})
if args.place == 'leased' then
  renew_lease_if_short()
  return answer('ok')
end

headers.set(run, {crashes = false})
if in_batch then standing.count_as_waiting(run, args.place == 'waiting' and run.waits ~= nil) end
local has_its_turn = run.awaits_tool and require('permits/permits').follow(run, args.place, args.token)
if args.place == 'sent' and not queues.must_give_way(run) then
  queues.keep_slot(run)
  return answer('sent')
elseif args.place == 'sent' or args.place == 'queued' then
  queues.enqueue(run, args.queue)
elseif args.place == 'waiting' then
  -- A signal that came while the run was leased has woken nobody.
  local has_news = args.signals_seen and args.signals_seen < tonumber(run.signals or 0)
  queues.wait(run, (has_news or has_its_turn) and now or args.due)
  if args.token and args.queue then headers.set(run, {queue = args.queue}) end
else
  end_run()
end
if in_batch then standing.follow(run, in_batch, args.for_batch or {}) end
wake_dispatcher_if_needed()
return answer('ok')
