-- Cancels batches a page at a time, and gives up on those whose submitter has gone.

local cancelling = require('runs/cancelling')
local pacing = require('batches/pacing')
local standing = require('batches/standing')

local upkeep = {}

local PAGE, PAUSE_MS, MOST_BATCHES = 200, 20, 4

local function run_id(batch, index)
  return string.format('run_%s%05x', string.sub(batch.id, #'batch_' + 1), index)
end

-- The runs that are spending go first. No more than a page is being ended at a time, so that the
-- dispatcher still has time for the rest of the fleet.
function upkeep.cancel_page(batch)
  local active, index = key.batch_active(batch.id), tonumber(batch.cancel_from)
  for _, id in ipairs(index == 0 and redis.call('SMEMBERS', active) or {}) do
    local ancestors, cancel = unpack(redis.call('HMGET', key.run(id), 'ancestors', 'cancel'))
    if not cancel then cancelling.cancel(string.match(ancestors or id, '%S+$'), batch.cancel) end
  end
  local last = math.min(tonumber(batch.total), index + math.max(1, PAGE - pacing.active(batch)))
  for each = index, last - 1 do
    local id = run_id(batch, each)
    if cancelling.cancel(id, batch.cancel) == 'asked' then redis.call('SADD', active, id) end
  end

  pacing.set(batch, {cancel_from = last < tonumber(batch.total) and last})
  if batch.cancel_from then
    redis.call('ZADD', key.batches_due, now + PAUSE_MS, batch.id)
  else
    redis.call('ZREM', key.batches_due, batch.id)
  end
  pacing.let_in(batch)
end

function upkeep.sweep()
  for _, id in ipairs(redis.call('ZRANGE', key.batches_due, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_BATCHES)) do
    local batch = pacing.read(id)
    if not batch.cancel_from then standing.begin_cancel(batch, 'roundsman (its batch never arrived whole)') end
    upkeep.cancel_page(batch)
  end
end

return upkeep
