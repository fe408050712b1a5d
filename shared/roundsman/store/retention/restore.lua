#!lua
-- Puts back the content of a packed run, or of an archived tree, so that it can change again.
-- Payloads: the content of each run, the root's first.

local catalog = require('retention/catalog')
local headers = require('runs/headers')
local logs = require('runs/logs')

local root = catalog.find(args.runs[1].id)
-- A copy from before the tree was archived would not bring its descendants back.
local is_same = root and tonumber(root.version) == args.version and (root.archived ~= nil) == args.archived
if not (is_same and headers.is_cold(root)) then return end

for _, copy in ipairs(args.runs) do
  local run = catalog.find(copy.id)
  catalog.reinstate(run)
  logs.write_content(run.id, copy.sizes, run.op)
  headers.set(run, {packed = false, archived = false})
  redis.call('UNLINK', key.packed(run.id))
end
redis.call('ZADD', key.finished, now, root.id)
