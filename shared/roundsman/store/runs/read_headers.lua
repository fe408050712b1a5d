#!lua flags=no-writes
-- Reads the headers of those runs that exist.

local headers = require('runs/headers')

local found = {}
for _, id in ipairs(args.ids) do
  local run = headers.read(id)
  if run then found[#found + 1] = reply(run) end
end
return found
