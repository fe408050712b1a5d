#!lua
-- Makes a batch that has none of its jobs yet, or finds the one that holds its idempotency key.

local caps = require('tenants/caps')
local indexes = require('lists/indexes')
local pacing = require('batches/pacing')
local standing = require('batches/standing')

local new = args.fields

local earlier = pacing.read(args.id)
  or (new.claim and pacing.read(redis.call('HGET', key.idempotency(new.claim), 'batch') or ''))
if earlier then
  local refusal = (earlier.jobs ~= new.jobs and 'key_reused') or (tonumber(earlier.total) ~= new.total and 'stopped')
  return reply{id = earlier.id, stored = earlier.stored, refusal = refusal}
end

if args.is_full then return reply{refusal = 'store_full'} end
local most = caps.get(new.scope, 'max_queued')
if most and (redis.call('HGET', key.tenant(new.scope), 'batched') or 0) + new.total > most then
  return reply{refusal = 'queue_full', max_queued = most}
end

local batch = {id = args.id}
pacing.set(batch, new)
pacing.set(batch, {format = FORMAT, created = now, stored = 0, spent = 0, held = 0})
standing.add_live(batch, new.total)
if new.claim then redis.call('HSET', key.idempotency(new.claim), 'format', FORMAT, 'batch', batch.id) end
indexes.in_both_scopes(key.batches, batch.scope, 'all', 'ZADD', redis.call('INCR', key.turn), batch.id)
redis.call('ZADD', key.batches_due, now + args.patience_ms, batch.id)
count('batches_submitted|' .. batch.agent, 1)
return reply{id = batch.id, stored = 0}
