#!lua flags=allow-oom
-- Says which host has a sandbox. The caller's takes it if none has, or if the one that has it was
-- first missed args.grace_ms ago.
-- Fields: NAME, the placement; NAME/RUN, the workspace that the run last worked in.

local workers = require('fleet/workers')

local sandboxes = key.workspaces(args.owner)
local stored = redis.call('HGET', sandboxes, args.name)
local placed = stored and cjson.decode(stored)

if placed then
  local queue = 'host.' .. placed.host .. '.' .. args.agent
  local lives = placed.host == args.host or workers.slots(workers.presumed_live())[queue]
  placed.missed_ms = not lives and (placed.missed_ms or now) or nil
end
if not placed or (placed.missed_ms and now - placed.missed_ms >= args.grace_ms) then
  placed = {format = FORMAT, host = args.host, id = args.id}
end
if redis.call('EXISTS', key.run(args.owner)) == 1 then
  redis.call('HSET', sandboxes, args.name, cjson.encode(placed))
end

local seen = redis.call('HGET', sandboxes, args.name .. '/' .. args.user)
  or redis.call('HGET', sandboxes, args.name .. '/' .. args.owner)
return reply{host = placed.host, id = placed.id, seen = seen}
