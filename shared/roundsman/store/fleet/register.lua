#!lua flags=allow-oom
-- Publishes a worker's agents, and its release.
-- Payloads: for each agent, its manifest, each of its sinks and each of its schedules; last, the release.

local declaring = require('cron/declaring')

local RELEASE_KEPT_MS = 60000  -- until a heartbeat keeps it for longer

for _, agent in ipairs(args.agents) do
  local manifest = next_payload()
  local replaces = not agent.only_if_new or redis.call('HEXISTS', key.manifests, agent.name) == 0
  if replaces then
    redis.call('HSET', key.manifests, agent.name, manifest)
    redis.call('DEL', key.subscribers(agent.name), key.subscribers('waits:' .. agent.name))
  end
  for _, sink in ipairs(agent.sinks) do
    local json = next_payload()
    if replaces then
      redis.call('HSET', key.sink(sink.id), 'format', FORMAT, 'label', sink.label, 'sink', json)
      redis.call('SADD', key.sinks, sink.id)
      redis.call('SADD', key.subscribers(sink.topic .. agent.name), sink.id)
    end
  end
  for _, schedule in ipairs(agent.schedules) do schedule.spec = next_payload() end
  if args.release and not agent.only_if_new then declaring.declare(agent, args.release) end
end
if args.release then redis.call('SET', key.release(args.release), next_payload(), 'PX', RELEASE_KEPT_MS) end
