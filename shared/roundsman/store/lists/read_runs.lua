#!lua flags=no-writes
-- Reads the headers of one page of a list of runs, newest first, archived or not.

local catalog = require('retention/catalog')
local serials = require('lists/serials')

local recent = redis.call('ZRANGE', key.runs(args.list), '(' .. args.below, '-inf',
  'BYSCORE', 'REV', 'LIMIT', 0, args.most, 'WITHSCORES')
local archived = serials.below(key.archived_runs(args.list), tonumber(args.below), args.most)

local page, r, a = {}, 1, 1
while #page < args.most and (recent[r] or archived[a]) do
  local id
  if tonumber(recent[r + 1] or 0) > (archived[a] or 0) then
    id, r = recent[r], r + 2
  else
    id, a = catalog.id_of(archived[a]), a + 1
  end
  local run = catalog.find(id)
  if run then page[#page + 1] = reply(run) end
end
return page
