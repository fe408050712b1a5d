#!lua flags=no-writes
-- Reads totals, each named MONTH:SCOPE.

local totals = {}
for i, name in ipairs(args.names) do totals[i] = redis.call('HGETALL', key.usage(name)) end
return totals
