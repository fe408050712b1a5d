-- Lists are kept twice: for all tenants, and for each one's own scope.

local function in_both_scopes(index, scope, facet, command, ...)
  redis.call(command, index('*:' .. facet), ...)
  redis.call(command, index(scope .. ':' .. facet), ...)
end

local function list_run(run, state, ...)
  for _, facet in ipairs({'all', 'agent:' .. run.agent, 'state:' .. state}) do
    in_both_scopes(key.runs, run.scope, facet, ...)
  end
end

-- A run's place in its tenant's line.
local function rank_of(serial, priority) return serial - priority * 1e13 end
