#!lua flags=allow-oom
-- Moves roots from the line for packing to the line for the archive, unless they were reopened.

local catalog = require('retention/catalog')

for _, root in ipairs(args.roots) do
  local run = catalog.find(root.id)
  if run and tonumber(run.version) == root.version and redis.call('ZREM', key.finished, root.id) == 1 then
    redis.call('ZADD', key.to_archive, root.ended_ms, root.id)
  end
end
