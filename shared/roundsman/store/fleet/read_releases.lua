#!lua flags=allow-oom
-- Returns each release that live workers run, and how many slots they offer.

local workers = require('fleet/workers')

local releases = {}
for queue, slots in pairs((workers.slots())) do
  local release = redis.call('GET', key.release(queue))
  if release then releases[#releases + 1] = {release, slots} end
end
return releases
