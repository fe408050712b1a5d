-- The lists of runs. Each is kept twice: for all tenants, and for the run's own.

local indexes = {}

function indexes.in_both_scopes(index, scope, facet, command, ...)
  redis.call(command, index('*:' .. facet), ...)
  redis.call(command, index(scope .. ':' .. facet), ...)
end

-- The state that a run is listed under: the reason for which it ended, or `live`.
function indexes.state_of(run)
  return run.packet and run.state or 'live'
end

-- The SCOPE:FACET of each list that a run is in.
function indexes.lists_of(run)
  local names = {}
  for _, facet in ipairs({'all', 'agent:' .. run.agent, 'state:' .. indexes.state_of(run)}) do
    names[#names + 1], names[#names + 2] = '*:' .. facet, run.scope .. ':' .. facet
  end
  return names
end

function indexes.list(run)
  for _, name in ipairs(indexes.lists_of(run)) do redis.call('ZADD', key.runs(name), run.serial, run.id) end
end

function indexes.unlist(run)
  for _, name in ipairs(indexes.lists_of(run)) do redis.call('ZREM', key.runs(name), run.id) end
end

function indexes.relist(run, old_state)
  local state = indexes.state_of(run)
  if state == old_state then return end
  indexes.in_both_scopes(key.runs, run.scope, 'state:' .. old_state, 'ZREM', run.id)
  indexes.in_both_scopes(key.runs, run.scope, 'state:' .. state, 'ZADD', run.serial, run.id)
end

return indexes
