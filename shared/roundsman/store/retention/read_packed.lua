#!lua flags=no-writes
-- Reads a run's packed content, unless the run is no longer packed at that version.

local catalog = require('retention/catalog')

local run = catalog.find(args.id)
if not (run and run.packed) or tonumber(run.version) ~= args.version then return reply{} end
local packed = redis.call('GET', key.packed(args.id))
return reply{packed = packed or error('the packed content of ' .. args.id .. ' is missing')}
