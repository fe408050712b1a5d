#!lua flags=allow-oom
-- Gives more money to a batch that has not stopped. One that has is resumed by its handoff.

local pacing = require('batches/pacing')
local standing = require('batches/standing')

local batch = pacing.read(args.id)
if not batch or batch.stopped_by then return false end
standing.raise_cap(batch, args.cap)
pacing.let_in(batch)
signal(key.wake)
return true
