#!lua flags=allow-oom
-- Returns each release that workers are presumed to run, and how many slots they offer.

local workers = require('fleet/workers')

local releases = {}
for queue, slots in pairs((workers.slots(workers.presumed_live()))) do
  local release = redis.call('GET', key.release(queue))
  if release then releases[#releases + 1] = {release, slots} end
end
return releases
