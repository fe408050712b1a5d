#!lua flags=allow-oom
-- Gives a leased run a permit to call a tool, if one is kept for it, or is free with no run ahead.

local headers = require('runs/headers')
local permits = require('permits/permits')

local run, tool, hash = headers.read(args.id), args.tool, key.permits(args.tool)
-- The version keeps a copy of this that comes late from taking a permit that nobody will release.
if not run or run.token ~= args.token or tonumber(run.version) ~= args.version then
  return reply{outcome = 'fenced'}
end
if redis.call('HEXISTS', hash, args.permit) == 1 then return reply{outcome = 'ok'} end

if run.awaits_tool and run.awaits_tool ~= tool then permits.stop_waiting(run) end
redis.call('HSET', hash, 'format', FORMAT, 'limit', args.limit)
permits.hand_over(tool)
if redis.call('HEXISTS', hash, run.id) == 0 and permits.free(tool) <= 0 then
  if args.waits then permits.join_line(tool, run) end
  return reply{outcome = 'full'}
end
redis.call('HSET', hash, args.permit, args.for_task and permits.TASK_OF .. run.id or run.owner)
if run.awaits_tool then permits.stop_waiting(run) end
return reply{outcome = 'ok'}
