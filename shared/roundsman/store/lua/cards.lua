#!lua flags=no-writes
-- Reads one page of a list of handoffs: for each, its age, its card and how many it stands for.

local page = redis.call('ZRANGE', key.handoffs(args.scope .. ':' .. args.facet),
  args.after, '+inf', 'BYSCORE', 'LIMIT', 0, args.most, 'WITHSCORES')
local rows = {}
for i = 1, #page, 2 do
  local id, size = page[i], 1
  if args.facet == 'groups' then
    local members = key.handoffs(args.scope .. ':group:' .. id)
    id, size = redis.call('ZRANGE', members, 0, 0)[1], redis.call('ZCARD', members)
  end
  rows[#rows + 1] = {page[i + 1], redis.call('HGET', key.card(id), 'card'), size}
end
return {now, rows}
