-- Asks a run, and every live run below it, to stop. No version changes, so a result that is on its
-- way is not fenced out.

local catalog = require('retention/catalog')
local headers = require('runs/headers')

local cancelling = {}

-- Returns `asked`, `over` or `missing`.
function cancelling.cancel(id, by)
  local run = catalog.find(id)
  if not run then return 'missing' end
  if headers.is_over(run) and headers.unread_messages(run) == 0 then return 'over' end

  catalog.reinstate(run)
  headers.set(run, {cancel = by, sent_before_cancel = run.sent or 0})
  if run.place == 'leased' then
    signal(key.cancel_signal(run.owner))
  else
    redis.call('ZADD', key.due, now, id)
    signal(key.wake)
  end
  for _, child in ipairs(redis.call('SMEMBERS', key.children(id))) do cancelling.cancel(child, by) end
  return 'asked'
end

return cancelling
