#!lua flags=allow-oom
-- Publishes agents. Payloads: for each of args.agents its manifest, then one for each of its sinks.
-- The release comes last.

local RELEASE_KEPT_MS = 60000  -- until a heartbeat keeps it for longer

local function publish(agent, payload)
  redis.call('HSET', key.manifests, agent.name, ARGV[payload])
  redis.call('DEL', key.subscribers(agent.name))
  for i, sink in ipairs(agent.sinks) do
    redis.call('HSET', key.sink(sink.id), 'format', FORMAT, 'label', sink.label,
      'sink', ARGV[payload + i])
    redis.call('SADD', key.sinks, sink.id)
    redis.call('SADD', key.subscribers(agent.name), sink.id)
  end
end

if args.release then redis.call('SET', key.release(args.release), ARGV[#ARGV], 'PX', RELEASE_KEPT_MS) end

local payload = 4
for _, agent in ipairs(args.agents) do
  if not agent.weak or redis.call('HEXISTS', key.manifests, agent.name) == 0 then
    publish(agent, payload)
  end
  payload = payload + 1 + #agent.sinks
end
return {now}
