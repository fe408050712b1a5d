-- A run's money also counts against each of its ancestors, and against its tenant.

local function pass_up(run, spent, held)
  if spent == 0 and held == 0 then return end
  for _, id in ipairs(ancestors_of(run)) do
    redis.call('HINCRBY', key.run(id), 'spent_below', spent)
    redis.call('HINCRBY', key.run(id), 'held_below', held)
  end
  if held ~= 0 then redis.call('HINCRBY', key.tenant(run.scope), 'held', held) end
  if spent ~= 0 then redis.call('HINCRBY', key.tenant(run.scope), 'spent:' .. args.month, spent) end
end
