#!lua flags=allow-oom
-- Drops a tree's content, if nothing has changed since it was archived. Its headers stay, for lists.

local catalog = require('retention/catalog')
local trees = require('retention/trees')

local runs = {}
for i, id in ipairs(trees.ids(args.id)) do
  local run, copied = catalog.find(id), args.copied[id]
  if not run then return 'missing' end
  local is_same = copied and copied.version == tonumber(run.version)
    and copied.late >= redis.call('HLEN', key.late(id))
  if not is_same or run.archived or not trees.is_settled(run) then return 'changed' end
  runs[i] = run
end

for _, run in ipairs(runs) do
  trees.drop_content(run)
  catalog.add_archived(run)
end
return 'ok'
