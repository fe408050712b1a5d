#!lua flags=allow-oom
-- Removes a batch's own record, unless it still has work to do.

local indexes = require('lists/indexes')
local pacing = require('batches/pacing')

local batch = pacing.read(args.id)
if not batch or tonumber(batch.live) > 0 or pacing.active(batch) > 0 then return end
if batch.claim then redis.call('DEL', key.idempotency(batch.claim)) end
indexes.in_both_scopes(key.batches, batch.scope, 'all', 'ZREM', batch.id)
redis.call('ZREM', key.batches_due, batch.id)
redis.call('DEL', key.batch(batch.id), key.batch_blocked(batch.id))
