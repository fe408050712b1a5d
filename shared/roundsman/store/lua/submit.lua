#!lua flags=allow-oom
-- Accepts a job.
-- Payloads: the run's title; then its content, which for a fork is several records.
-- Uses _indexes.lua.
-- Uses _fleet.lua.
-- Uses _queues.lua.
-- Uses _broker.lua.
-- Uses _content.lua.

local MAX_DRIFT_MS = 1000

if redis.call('EXISTS', key.run(args.id)) == 1 then return {now, 'ok', args.id} end

local claim = args.claim and read_hash(key.idempotency(args.claim)) or {}
if claim.run then return {now, claim.job == args.job and 'ok' or 'key_reused', claim.run} end

local function is_outdated(remembered)
  return remembered.manifest ~= redis.sha1hex(redis.call('HGET', key.manifests, args.agent) or '')
    or math.abs(remembered.now - now) > MAX_DRIFT_MS
end

local function refusal_of_job()
  if args.remembered and is_outdated(args.remembered) then return 'outdated', args.agent end
  if args.too_full then return 'store_full', args.too_full end
  local cap = tenant_cap(args.scope, 'max_queued')
  if cap and tonumber(redis.call('HGET', key.tenant(args.scope), 'queued') or 0) >= cap then
    return 'queue_full', cap
  end
end

-- A child is part of a job that was accepted, so only its parent's state can refuse it.
local parent = ancestors_of(args)[1]
if parent then
  local above = read_hash(key.run(parent))
  if above.token ~= args.parent_token or above.cancel then return {now, 'orphan', parent} end
  redis.call('SADD', key.children(parent), args.id)
  redis.call('RPUSH', key.tree(root_of(args.id, args)), args.id)
  redis.call('HSET', key.run(args.id), 'ancestors', args.ancestors)
else
  local refusal, detail = refusal_of_job()
  if refusal then return {now, refusal, detail} end
end

if args.claim then
  redis.call('HSET', key.idempotency(args.claim), 'format', FORMAT, 'run', args.id, 'job', args.job)
  redis.call('HSET', key.run(args.id), 'claim', args.claim)
end
if args.heard then redis.call('HSET', key.run(args.id), 'sent', args.heard, 'heard', args.heard) end
local serial = redis.call('INCR', key.serial)
local run = {queue = args.queue, scope = args.scope, rank = rank_of(serial, args.priority)}
if parent then  -- the job has queued once, and its clock is running
  run.rank, run.deadline = redis.call('HGET', key.run(parent), 'rank'), now + args.time_ms
  redis.call('HSET', key.run(args.id), 'deadline', run.deadline)
end
redis.call('HSET', key.run(args.id),
  'format', FORMAT, 'agent', args.agent, 'tenant', args.tenant, 'home', run.queue,
  'rank', run.rank, 'serial', serial, 'scope', args.scope, 'title', next_payload(), 'created', now,
  'version', args.lines, 'op', args.op,
  'state', 'ready', 'rounds', 0, 'spent', 0, 'held', 0)
write_content({id = args.id, lines = args.lines, files = args.files, late = 0, packets = 0}, args.op)
list_run(args, 'live', 'ZADD', serial, args.id)

local function has_free_slot()
  local others_wait = redis.call('EXISTS', key.turns(run.queue), key.parked(run.scope)) > 0
  return not others_wait and room_to_run(run.scope) > 0
    and redis.call('SCARD', key.admitted(run.queue)) < (capacity()[run.queue] or 0)
end

if is_broker() and has_free_slot() then
  redis.call('HSET', key.run(args.id), 'queue', run.queue, 'ready', now)
  take_slot(args.id, run)
  send_message(args.id, args.lines, run.queue)
else
  enqueue(args.id, run)
  signal(key.wake)
end
return {now, 'ok', args.id}
