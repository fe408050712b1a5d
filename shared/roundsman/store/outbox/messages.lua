-- Decides which endings get a message for people, and when, so that an outage is one message.
--
-- A sink's `announced` keys expire by themselves. One is for a group of handoffs, and has when it was
-- last announced. One is for an agent and a reason, and has how many messages the last minute had.
-- Beside a delivery are its `/group`, and `/more` if it stands for all that were over that rate.

local messages = {}

local GATHER_MS, LEAST_GAP_MS, QUIET_MS = 3000, 300000, 3600000
local MOST_IN_WINDOW, WINDOW_MS = 5, 60000

-- A group is announced again only once people have dealt with all that they were told of, or an
-- hour later.
local function due_for_group(sink, group)
  local mark = key.announced(sink .. ':' .. group)
  local announced = tonumber(redis.call('HGET', mark, 'at') or 0)
  local oldest = tonumber(redis.call('ZSCORE', key.handoffs('*:groups'), group) or now)
  if oldest <= announced and now < announced + QUIET_MS then return nil end
  local due = math.max(now + GATHER_MS, announced + LEAST_GAP_MS)
  redis.call('HSET', mark, 'format', FORMAT, 'at', due)
  redis.call('PEXPIRE', mark, due - now + QUIET_MS)
  return due
end

-- Past the rate, one delivery at the end of the window stands for the rest.
local function due_within_rate(sink, subject, delivery, due)
  local name = key.announced(sink .. ':' .. subject)
  local window = read_hash(name)
  if tonumber(window.ends or 0) <= now then
    write_hash(name, window, {format = FORMAT, ends = now + WINDOW_MS, sent = 0, rest = false})
    redis.call('PEXPIRE', name, WINDOW_MS)
  end
  if redis.call('HINCRBY', name, 'sent', 1) <= MOST_IN_WINDOW then return due end
  if not (window.rest and redis.call('ZSCORE', key.outbox(sink), window.rest)) then
    write_hash(name, window, {rest = delivery})
  end
  redis.call('HINCRBY', key.deliveries(sink), window.rest .. '/more', 1)
  return window.rest == delivery and tonumber(window.ends) or nil
end

-- When to send a message about this packet, or nil if another message covers it.
function messages.due(sink, run, packet)
  local due = now
  if packet.open then due = due_for_group(sink, packet.group) end
  due = due and due_within_rate(sink, run.agent .. ':' .. packet.reason, packet.id, due)
  if due and packet.open then redis.call('HSET', key.deliveries(sink), packet.id .. '/group', packet.group) end
  return due
end

return messages
