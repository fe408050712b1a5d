#!lua
-- Keeps a signal or an answer in a run's inbox until a wait takes it. No version changes.
-- It was sent to the run args.id, and is for args.target, which may be a run below that one.
-- Payloads: the signal; the target's waits, as the sender saw them.

local catalog = require('retention/catalog')
local headers = require('runs/headers')
local signals = require('signals/signals')

local MAX_KEPT = 100

local json, waits_seen = next_payload(), next_payload()

local earlier = redis.call('HGET', key.inbox(args.id), 'op:' .. args.op)
if earlier then return reply{outcome = earlier == args.digest and 'ok' or 'key_reused'} end

local run = args.target and catalog.find(args.target)
if not run then return reply{outcome = 'not_waiting'} end
if run.cancel or headers.is_over(run) then return reply{outcome = 'stopped'} end
-- The sender has checked the payload against those waits.
if (run.waits or '') ~= waits_seen then return reply{outcome = 'changed'} end

local inbox = key.inbox(run.id)
if args.until_ms then
  local is_answered = redis.call('HEXISTS', inbox, args.field) == 1
  if is_answered or now >= args.until_ms then return reply{outcome = 'not_waiting'} end
elseif #signals.kept(run.id) >= MAX_KEPT then
  return reply{outcome = 'inbox_full'}
end

headers.set(run, {signals = (run.signals or 0) + 1})
local stamped = string.sub(json, 1, -2) .. string.format(',"at_ms":%.0f,"number":%.0f}', now, run.signals)
redis.call('HSET', inbox, args.field, stamped)
redis.call('HSET', key.inbox(args.id), 'op:' .. args.op, args.digest)
if run.place == 'waiting' and run.waits then
  redis.call('ZADD', key.due, now, run.id)
  signal(key.wake)
end
return reply{outcome = 'ok'}
