-- The signals and answers that a run's inbox keeps, beside its messages.

local signals = {}

-- Their fields in the inbox. Each begins with what it is addressed to: see __init__.py.
function signals.kept(id)
  local fields = {}
  for _, field in ipairs(redis.call('HKEYS', key.inbox(id))) do
    if string.sub(field, 1, 7) == 'signal:' then fields[#fields + 1] = field end
  end
  return fields
end

function signals.drop(id, fields)
  for _, field in ipairs(fields) do redis.call('HDEL', key.inbox(id), field) end
end

return signals
