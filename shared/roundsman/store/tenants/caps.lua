-- Tenants' caps, and the money that a run shares with its ancestors, its batch and its tenant.

local headers = require('runs/headers')

local caps = {}

-- The tenant's own cap, or else the default. Returns nil if there is none.
function caps.get(scope, name)
  return tonumber(redis.call('HGET', key.tenant(scope), name)
    or redis.call('HGET', key.tenant('*'), name) or 'none')
end

-- Counts a change in a run's spent and held money against each ancestor, its batch and its tenant.
function caps.pass_up(run, spent, held)
  if spent == 0 and held == 0 then return end
  for _, id in ipairs(headers.ancestors(run)) do
    redis.call('HINCRBY', key.run(id), 'spent_below', spent)
    redis.call('HINCRBY', key.run(id), 'held_below', held)
  end
  if run.batch then
    redis.call('HINCRBY', key.batch(run.batch), 'spent', spent)
    redis.call('HINCRBY', key.batch(run.batch), 'held', held)
  end
  if held ~= 0 then redis.call('HINCRBY', key.tenant(run.scope), 'held', held) end
  if spent ~= 0 then redis.call('HINCRBY', key.tenant(run.scope), 'spent:' .. args.month, spent) end
end

return caps
