#!lua flags=allow-oom
-- Keeps what a known browser had typed on a page, for a while. Payload: the text.

local drafts = key.pass_(args.drafts)
if redis.call('EXISTS', key.pass_(args.browser)) == 0 then return false end
if redis.call('HLEN', drafts) > args.max_pages and redis.call('HEXISTS', drafts, args.page) == 0 then
  return false
end
redis.call('HSET', drafts, 'format', FORMAT, args.page, next_payload())
redis.call('PEXPIRE', drafts, args.kept_s * 1000)
return true
