#!lua
-- Takes in a tree from another store. What it spent there counts in no total here.
-- Payloads, for each run: its content; its hash; its inbox; its card, if it has one.
-- Uses _indexes.lua.
-- Uses _handoffs.lua.
-- Uses _queues.lua.
-- Uses _content.lua.

for _, copy in ipairs(args.runs) do
  local found = redis.call('HMGET', key.run(copy.id), 'place', 'imported')
  if found[1] then return {now, found[2] == args.op} end
end

local function place(id, run, copy)
  if run.place ~= 'ended' then return enqueue(id, run) end
  if copy.handoff then
    file_handoff(run, copy.handoff, next_payload())
    count(copy.handoff.series, 1)
  elseif not run.ancestors then
    redis.call('ZADD', key.resting, now, id)
  end
  -- The dispatcher looks at it once, for a message, a cancel or an expiry.
  redis.call('ZADD', key.due, now, id)
end

for _, copy in ipairs(args.runs) do
  local id, serial = copy.id, redis.call('INCR', key.serial)
  write_content(copy, args.op)
  for _ = 1, copy.fields do redis.call('HSET', key.run(id), next_payload(), next_payload()) end
  for _ = 1, copy.inbox do redis.call('HSET', key.inbox(id), next_payload(), next_payload()) end
  redis.call('HSET', key.run(id), 'format', FORMAT, 'op', args.op, 'imported', args.op,
    'serial', serial, 'rank', rank_of(serial, copy.priority))
  if copy.claim and redis.call('EXISTS', key.idempotency(copy.claim.key)) == 0 then
    redis.call('HSET', key.idempotency(copy.claim.key), 'format', FORMAT, 'run', id, 'job', copy.claim.job)
    redis.call('HSET', key.run(id), 'claim', copy.claim.key)
  end
  -- An erasure that was cut short must not go on to delete this run's new files.
  redis.call('SREM', key.erasing, id)

  local run = read_hash(key.run(id))
  local ancestors = ancestors_of(run)
  for _, above in ipairs(ancestors) do
    redis.call('HINCRBY', key.run(above), 'spent_below', run.spent)
  end
  if run.ancestors then redis.call('RPUSH', key.tree(root_of(id, run)), id) end
  if copy.awaited then redis.call('SADD', key.children(ancestors[1]), id) end
  list_run(run, run.packet and run.state or 'live', 'ZADD', serial, id)
  redis.call('ZADD', key.offered, 'NX', now, run.agent)  -- its agent's grace starts now
  place(id, run, copy)
end
signal(key.wake)
return {now, true}
