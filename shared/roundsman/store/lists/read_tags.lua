#!lua flags=no-writes
-- Reads the tags that have one of some values, each as its name and its value.

local search = require('lists/search')

local MOST_NAMES = 200

local found, name = {}, nil
for _ = 1, MOST_NAMES do
  name = search.tag_name_after(name)
  if not name then break end
  for _, value in ipairs(args.values) do
    if search.has_tag(name, value) then found[#found + 1] = {name, value} end
  end
end
return found
