#!lua flags=allow-oom
-- Replaces the log, files and packets of each run by one value, unless it has changed since its copy.
-- Payloads: the packed content of each run.

local catalog = require('retention/catalog')
local headers = require('runs/headers')
local trees = require('retention/trees')

for _, copy in ipairs(args.copies) do
  local run, packed = headers.read(copy.id), next_payload()
  local is_same = run and run.op == copy.op and redis.call('XLEN', key.log(run.id)) == copy.log_items
  if is_same and trees.is_settled(run) then
    redis.call('SET', key.packed(run.id), packed)
    catalog.add_packed(run)
    trees.drop_unpacked(run)
  end
end
