#!lua flags=no-writes
-- Reads the hashes of runs.

local runs = {}
for i, id in ipairs(args.ids) do runs[i] = redis.call('HGETALL', key.run(id)) end
return {now, runs}
