#!lua flags=allow-oom
-- Notes which workspace a run works in. An owner relies on what it has only lent, too.

local sandboxes = key.workspaces(args.owner)
if redis.call('EXISTS', sandboxes) == 1 then
  redis.call('HSET', sandboxes, args.name .. '/' .. args.user, args.workspace)
  redis.call('HSETNX', sandboxes, args.name .. '/' .. args.owner, args.workspace)
end
