#!lua flags=allow-oom
-- Drops a tree's content, if nothing has changed since it was archived. Its headers stay, for lists.

local headers = require('runs/headers')
local trees = require('retention/trees')

local runs = {}
for i, id in ipairs(trees.ids(args.id)) do
  local run, copied = headers.read(id), args.copied[id]
  if not run then return 'missing' end
  local is_same = copied and copied.version == tonumber(run.version)
    and copied.late >= redis.call('HLEN', key.late(id))
  if not is_same or run.archived or run.handoff or not headers.is_at_rest(run) then return 'changed' end
  runs[i] = run
end

for _, run in ipairs(runs) do
  trees.drop_content(run)
  headers.set(run, {archived = 1})
end
return 'ok'
