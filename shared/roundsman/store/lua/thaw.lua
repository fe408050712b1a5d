#!lua
-- Puts an archived tree's content back, for a while.
-- Uses _content.lua.

local root = redis.call('HMGET', key.run(args.runs[1].id), 'archived', 'version')
if not root[1] or tonumber(root[2]) ~= args.runs[1].version then return {now} end

for _, copy in ipairs(args.runs) do
  write_content(copy, redis.call('HGET', key.run(copy.id), 'op'))
  redis.call('HDEL', key.run(copy.id), 'archived')
end
redis.call('ZADD', key.thawed, now, args.runs[1].id)
return {now}
