#!lua
-- Takes in a tree from another store. What it spent there counts in no total here.
-- Payloads, for each run: its content; its inbox; the summary of its handoff, if it has one.

local catalog = require('retention/catalog')
local handoffs = require('lists/handoffs')
local headers = require('runs/headers')
local indexes = require('lists/indexes')
local logs = require('runs/logs')
local queues = require('schedule/queues')
local search = require('lists/search')

for _, new in ipairs(args.runs) do
  local existing = catalog.find(new.id)
  if existing then return existing.imported == args.op end
end

local function place_ended(run, handoff)
  headers.set(run, {place = 'ended'})
  if handoff then
    handoffs.file(run, handoff, next_payload())
    handoffs.count_open(run, 1)
  elseif not run.ancestors then
    redis.call('ZADD', key.finished, now, run.id)
  end
  -- The dispatcher looks at it once, for a message, a cancel or an expiry.
  redis.call('ZADD', key.due, now, run.id)
end

for _, new in ipairs(args.runs) do
  local run = headers.create(new)
  headers.set(run, {imported = args.op})
  logs.write_content(run.id, new.sizes, args.op)
  for _ = 1, new.sizes.inbox do redis.call('HSET', key.inbox(run.id), next_payload(), next_payload()) end
  indexes.list(run)
  search.add(run, new.text)
  if run.packet then place_ended(run, new.handoff) else queues.enqueue(run) end

  local ancestors = headers.ancestors(run)
  for _, above in ipairs(ancestors) do redis.call('HINCRBY', key.run(above), 'spent_below', run.spent) end
  if ancestors[1] and not headers.is_over(run) then redis.call('SADD', key.children(ancestors[1]), run.id) end

  -- An erasure that was cut short must not go on to delete this run's new files.
  redis.call('SREM', key.erasing, run.id)
  redis.call('ZADD', key.agents_seen, 'NX', now, run.agent)  -- its agent's grace starts now
end
signal(key.wake)
return true
