#!lua flags=allow-oom
-- Keeps a result that came after its run stopped waiting. It needs no lease and changes no state.
-- Payload: the result.

local catalog = require('retention/catalog')

if catalog.find(args.id) then
  redis.call('HSET', key.late(args.id), args.attempt, next_payload())
end
