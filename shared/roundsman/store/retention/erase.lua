#!lua flags=allow-oom
-- Removes all that Redis holds of a tree that is at rest. Totals stay.

local catalog = require('retention/catalog')
local handoffs = require('lists/handoffs')
local headers = require('runs/headers')
local indexes = require('lists/indexes')
local posting = require('outbox/posting')
local search = require('lists/search')
local standing = require('batches/standing')
local trees = require('retention/trees')

local runs = {}
for i, id in ipairs(trees.ids(args.id)) do
  runs[i] = catalog.find(id)
  if not runs[i] then return 'missing' end
  if not headers.is_at_rest(runs[i]) then return 'live' end
end

for _, run in ipairs(runs) do
  if run.handoff then
    handoffs.file(run, {id = run.packet, open = false, reason = run.state})
    handoffs.count_open(run, -1)
    if run.batch then standing.forget(run) end
  end
  for _, sink in ipairs(redis.call('SMEMBERS', key.sinks_waiting)) do
    for _, packet in ipairs(trees.packet_ids(run)) do
      posting.withdraw(sink, run, packet)
      posting.remove(sink, packet .. '-closed')
    end
    for _, notice in ipairs(posting.notices_of(run)) do posting.withdraw(sink, run, notice) end
  end
  trees.drop_content(run)
  catalog.remove(run)
  indexes.unlist(run)
  search.remove(run)
  redis.call('ZREM', key.due, run.id)
  redis.call('UNLINK', key.run(run.id), key.inbox(run.id), key.tree(run.id), key.children(run.id))
  if run.claim then redis.call('DEL', key.idempotency(run.claim)) end
end
redis.call('SADD', key.erasing, args.id)
return 'ok'
