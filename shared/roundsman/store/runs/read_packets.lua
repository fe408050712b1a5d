#!lua flags=no-writes
-- Reads packets, each with the late results of its run. It stops once it has a page of bytes.
-- For a run that is packed or archived, its header stands in for the packet.

local catalog = require('retention/catalog')

local PAGE_BYTES = 1000000

local found, bytes = {}, 0
for i, wanted in ipairs(args.packets) do
  local packet = redis.call('GET', key.packet(wanted.id))
  local cold = not packet and catalog.reply_if_cold(wanted.run)
  found[i] = reply{packet = packet, late = redis.call('HGETALL', key.late(wanted.run)), cold = cold}
  bytes = bytes + #(packet or '')
  if bytes >= PAGE_BYTES then break end
end
return found
