#!lua flags=no-writes
-- Reads those of the batches that exist, at a cost that does not grow with their size.

local pacing = require('batches/pacing')

local found = {}
for _, id in ipairs(args.ids) do
  local batch = pacing.read(id)
  if batch then
    batch.active, batch.blocked = pacing.active(batch), redis.call('HLEN', key.batch_blocked(id))
    batch.waiting = redis.call('HLEN', key.batch_waiting(id))
    local ended = {}
    for name, jobs in pairs(batch) do
      local reason = string.match(name, '^ended:(.*)')
      if reason and jobs ~= '0' then ended[reason] = jobs end
    end
    batch.ended = reply(ended)
    found[#found + 1] = reply(batch)
  end
end
return found
