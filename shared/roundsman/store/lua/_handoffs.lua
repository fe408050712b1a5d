-- Keeps the lists of open handoffs. A group is listed by the age of its oldest member.

local function rank_group(scope, group)
  local members = key.handoffs(scope .. ':group:' .. group)
  local oldest = redis.call('ZRANGE', members, 0, 0, 'WITHSCORES')[2]
  if oldest then
    redis.call('ZADD', key.handoffs(scope .. ':groups'), oldest, group)
  else
    redis.call('ZREM', key.handoffs(scope .. ':groups'), group)
  end
end

local function file_handoff(run, packet, card)
  local filed = redis.call('HGET', key.card(packet.id), 'group')
  local group = filed or packet.group
  if packet.open then
    redis.call('HSET', key.card(packet.id), 'card', card, 'group', group)
  else
    redis.call('DEL', key.card(packet.id))
  end
  if packet.open == (filed ~= false) then return end

  -- The fraction keeps those of one millisecond in order.
  local newest = redis.call('ZRANGE', key.handoffs('*:all'), -1, -1, 'WITHSCORES')[2]
  local age = math.max(now, (newest or 0) + 1 / 1024)
  for _, facet in ipairs({'all', 'agent:' .. run.agent, 'reason:' .. packet.reason, 'group:' .. group}) do
    if packet.open then
      in_both_scopes(key.handoffs, run.scope, facet, 'ZADD', age, packet.id)
    else
      in_both_scopes(key.handoffs, run.scope, facet, 'ZREM', packet.id)
    end
  end
  rank_group('*', group)
  rank_group(run.scope, group)
end

-- Puts a copy of the packet, as it is now, in the outbox of each of the agent's sinks.
-- An open handoff (it has a card) holds up every run above, so their agents' sinks get it too.
local function post_packet(run, parcel_id, json)
  local audiences = {key.subscribers(run.agent)}
  if redis.call('EXISTS', key.card(parcel_id)) == 1 then
    for _, above in ipairs(ancestors_of(run)) do
      audiences[#audiences + 1] = key.subscribers(redis.call('HGET', key.run(above), 'agent'))
    end
  end
  for _, sink in ipairs(redis.call('SUNION', unpack(audiences))) do
    redis.call('HSET', key.parcels(sink), parcel_id, json)
    redis.call('ZADD', key.outbox(sink), now, parcel_id)
    redis.call('SADD', key.mail, sink)
    signal(key.post)
  end
end
