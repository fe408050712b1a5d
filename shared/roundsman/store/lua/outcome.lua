#!lua flags=no-writes
-- Reads the hash of a run; and, if it has ended, its packet and late results.
-- With args.final, the packet of an open handoff is left out: its caller may ask for days.

local packet, handoff = unpack(redis.call('HMGET', key.run(args.id), 'packet', 'handoff'))
local is_wanted = packet and not (args.final and handoff)
return {now, redis.call('HGETALL', key.run(args.id)),
  is_wanted and redis.call('GET', key.packet(packet)), redis.call('HVALS', key.late(args.id))}
