#!lua
-- Puts an archived tree's content back into Redis, for a while.
-- Payloads: the content of each run.

local headers = require('runs/headers')
local logs = require('runs/logs')

local root = headers.read(args.runs[1].id)
if not (root and root.archived) or tonumber(root.version) ~= args.runs[1].version then return end

for _, copy in ipairs(args.runs) do
  local run = headers.read(copy.id)
  logs.write_content(run.id, copy.sizes, run.op)
  headers.set(run, {archived = false})
end
redis.call('ZADD', key.unarchived, now, root.id)
