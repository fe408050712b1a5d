#!lua flags=allow-oom
-- Answers with each release that live workers run, and how many slots they offer.
-- Uses _fleet.lua.

local releases = {}
for queue, slots in pairs((capacity())) do
  local release = redis.call('GET', key.release(queue))
  if release then releases[#releases + 1] = {release, slots} end
end
return {now, releases}
