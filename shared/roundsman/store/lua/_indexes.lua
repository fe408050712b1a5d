-- Lists are kept twice: for all tenants, and for each one's own scope.

local function in_both_scopes(index, scope, facet, command, ...)
  redis.call(command, index('*:' .. facet), ...)
  redis.call(command, index(scope .. ':' .. facet), ...)
end
