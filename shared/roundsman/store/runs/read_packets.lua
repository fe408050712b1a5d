#!lua flags=no-writes
-- Reads packets, each with the late results of its run. It stops once it has a page of bytes.

local PAGE_BYTES = 1000000

local found, bytes = {}, 0
for i, wanted in ipairs(args.packets) do
  local packet = redis.call('GET', key.packet(wanted.id))
  found[i] = reply{packet = packet, late = redis.call('HVALS', key.late(wanted.run))}
  bytes = bytes + #(packet or '')
  if bytes >= PAGE_BYTES then break end
end
return found
