#!lua flags=no-writes
-- Reads one page of a list of handoffs, or of their groups.

local page = redis.call('ZRANGE', key.handoffs(args.scope .. ':' .. args.facet),
  args.after, '+inf', 'BYSCORE', 'LIMIT', 0, args.most, 'WITHSCORES')
local rows = {}
for i = 1, #page, 2 do
  local id, size = page[i], 1
  if args.facet == 'groups' then
    local members = key.handoffs(args.scope .. ':group:' .. id)
    id, size = redis.call('ZRANGE', members, 0, 0)[1], redis.call('ZCARD', members)
  end
  local summary, group = unpack(redis.call('HMGET', key.summary(id), 'card', 'group'))
  rows[#rows + 1] = reply{cursor = page[i + 1], oldest = summary, filed_under = group, size = size}
end
return rows
