#!lua flags=no-writes
-- Reads the signals and answers that a run keeps, if their fields begin with one of args.prefixes.

local signals = require('signals/signals')

local inbox, found = key.inbox(args.id), {}
for _, field in ipairs(signals.kept(args.id)) do
  if args.prefixes[string.match(field, '^signal:[^:]*')] then
    found[#found + 1], found[#found + 2] = field, redis.call('HGET', inbox, field)
  end
end
local sent, waits = unpack(redis.call('HMGET', key.run(args.id), 'signals', 'waits'))
return reply{signals = found, sent = sent, waits_json = waits, now_ms = now}
