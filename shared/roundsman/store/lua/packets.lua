#!lua flags=no-writes
-- Reads packets, each with the late results of its run.

local packets = {}
for i, wanted in ipairs(args.packets) do
  packets[i] = {redis.call('GET', key.packet(wanted.id)), redis.call('HVALS', key.late(wanted.run))}
end
return {now, packets}
