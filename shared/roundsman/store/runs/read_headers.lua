#!lua flags=no-writes
-- Reads the headers of those runs that exist.

local catalog = require('retention/catalog')

local found = {}
for _, id in ipairs(args.ids) do
  local run = catalog.find(id)
  if run then found[#found + 1] = reply(run) end
end
return found
