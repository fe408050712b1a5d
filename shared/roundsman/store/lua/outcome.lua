#!lua flags=no-writes
-- Reads the hash of a run; and, if it has ended, its packet and late results.

local packet = redis.call('HGET', key.run(args.id), 'packet')
return {now, redis.call('HGETALL', key.run(args.id)),
  packet and redis.call('GET', key.packet(packet)), redis.call('HVALS', key.late(args.id))}
