-- The lists of open handoffs. A group is listed by the age of its oldest member.

local indexes = require('lists/indexes')

local handoffs = {}

local function rank_group(scope, group)
  local members = key.handoffs(scope .. ':group:' .. group)
  local oldest = redis.call('ZRANGE', members, 0, 0, 'WITHSCORES')[2]
  if oldest then
    redis.call('ZADD', key.handoffs(scope .. ':groups'), oldest, group)
  else
    redis.call('ZREM', key.handoffs(scope .. ':groups'), group)
  end
end

-- Counts a handoff in or out of its group's agents, tenants and models.
local function count_names(scope, group, summary, change)
  local fields = summary and cjson.decode(summary)
  if not fields or type(fields.cause) ~= 'string' then return end  -- it stands alone, or is of format 1
  for _, kind in ipairs({'agent', 'tenant', 'model'}) do
    local facet = kind .. 's_of:' .. group
    indexes.in_both_scopes(key.handoffs, scope, facet, 'ZINCRBY', change, fields[kind])
    indexes.in_both_scopes(key.handoffs, scope, facet, 'ZREMRANGEBYSCORE', '-inf', 0)
  end
end

-- Lists a packet if its handoff is open, and unlists it if not.
function handoffs.file(run, packet, summary)
  local filed, before = unpack(redis.call('HMGET', key.summary(packet.id), 'group', 'card'))
  local group = filed or packet.group
  count_names(run.scope, group, before, -1)
  if packet.open then
    count_names(run.scope, group, summary, 1)
    redis.call('HSET', key.summary(packet.id), 'card', summary, 'group', group)
  else
    redis.call('DEL', key.summary(packet.id))
  end
  if packet.open == (filed ~= false) then return end

  -- The fraction keeps those of one millisecond in order.
  local newest = redis.call('ZRANGE', key.handoffs('*:all'), -1, -1, 'WITHSCORES')[2]
  local age = math.max(now, (newest or 0) + 1 / 1024)
  for _, facet in ipairs({'all', 'agent:' .. run.agent, 'reason:' .. packet.reason, 'group:' .. group}) do
    if packet.open then
      indexes.in_both_scopes(key.handoffs, run.scope, facet, 'ZADD', age, packet.id)
    else
      indexes.in_both_scopes(key.handoffs, run.scope, facet, 'ZREM', packet.id)
    end
  end
  rank_group('*', group)
  rank_group(run.scope, group)
end

-- Adjusts the metric, for a handoff that arrives or leaves with no commit.
function handoffs.count_open(run, change)
  count('handoffs_open|' .. run.agent .. '|' .. run.state, change)
end

return handoffs
