#!lua flags=no-writes
-- Reads the commonest agents, tenants and models of a group of handoffs, and how many it has.

local function names(kind)
  local counted = key.handoffs(args.scope .. ':' .. kind .. 's_of:' .. args.group)
  return reply{
    commonest = table.concat(redis.call('ZREVRANGE', counted, 0, args.most - 1), '\n'),
    total = redis.call('ZCARD', counted),
  }
end

return {names('agent'), names('tenant'), names('model')}
