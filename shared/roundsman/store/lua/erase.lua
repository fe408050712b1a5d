#!lua flags=allow-oom
-- Removes all that Redis holds of a tree that is at rest. Totals stay.
-- Uses _indexes.lua.
-- Uses _handoffs.lua.
-- Uses _trees.lua.

local runs = {}
for _, id in ipairs(tree_of(args.id)) do
  runs[id] = read_hash(key.run(id))
  if not runs[id].place then return {now, 'missing'} end
  if not is_at_rest(runs[id]) then return {now, 'live'} end
end

local function drop_parcels(sink, packet)
  for _, parcel in ipairs({packet, packet .. '-closed'}) do
    redis.call('ZREM', key.outbox(sink), parcel)
    redis.call('HDEL', key.parcels(sink), parcel, parcel .. '/failures')
  end
end

for id, run in pairs(runs) do
  if run.handoff then
    file_handoff(run, {id = run.packet, open = false, reason = run.state})
    count('handoffs_open|' .. run.agent .. '|' .. run.state, -1)
  end
  for _, sink in ipairs(redis.call('SMEMBERS', key.mail)) do
    for _, packet in ipairs(packets_of(id, run)) do drop_parcels(sink, packet) end
  end
  drop_content(id, run)
  list_run(run, run.state, 'ZREM', id)
  redis.call('ZREM', key.due, id)
  redis.call('UNLINK', key.run(id), key.inbox(id), key.tree(id), key.children(id))
  if run.claim then redis.call('DEL', key.idempotency(run.claim)) end
end
redis.call('SADD', key.erasing, args.id)
return {now, 'ok'}
