#!lua flags=no-writes
-- Reads a run's attachments and late results, and its header if it is packed or archived.

local catalog = require('retention/catalog')

return reply{
  files = redis.call('HGETALL', key.files(args.id)),
  late = redis.call('HGETALL', key.late(args.id)),
  cold = catalog.reply_if_cold(args.id),
}
