#!lua flags=no-writes
-- Reads the names of the agents that have a run in a scope. A name may come twice.

local found = {}
for _, agents in ipairs({redis.call('HKEYS', key.manifests), redis.call('ZRANGE', key.agents_seen, 0, -1)}) do
  for _, agent in ipairs(agents) do
    local list = args.scope .. ':agent:' .. agent
    if redis.call('EXISTS', key.runs(list), key.archived_runs(list)) > 0 then found[#found + 1] = agent end
  end
end
return found
