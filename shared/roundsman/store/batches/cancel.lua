#!lua flags=allow-oom
-- Asks every run of a batch to stop. This tells the first of them, and the sweep tells the rest.

local pacing = require('batches/pacing')
local standing = require('batches/standing')
local upkeep = require('batches/upkeep')

local batch = pacing.read(args.id)
if not batch then return 'missing' end
if tonumber(batch.live) == 0 and tonumber(batch.handoffs or 0) == 0 then return 'over' end

if not batch.cancel_from then
  standing.begin_cancel(batch, args.by)
  upkeep.cancel_page(batch)
end
return 'asked'
