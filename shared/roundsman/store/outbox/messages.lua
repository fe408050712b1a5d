-- Decides which endings get a message for people, and when, so that an outage is one message.
--
-- A sink's `announced` keys expire by themselves. One is for a group of handoffs, and has when it was
-- last announced, and when it will be `again`. One is for an agent and a reason, and has how many
-- messages the last minute had.
-- Beside a delivery are its `/group`, and `/more` if it stands for all that were over that rate.

local messages = {}

local GATHER_MS, LEAST_GAP_MS, QUIET_MS = 3000, 300000, 3600000
local MOST_IN_WINDOW, WINDOW_MS = 5, 60000

-- A group is announced again only once people have dealt with all that they were told of, or an
-- hour later. One that opens in that hour books the next message, in case it is the last to open.
local function due_for_group(sink, group)
  local mark = key.announced(sink .. ':' .. group)
  local times = read_hash(mark)
  local announced, again = tonumber(times.at or 0), tonumber(times.again)
  if again and again <= now then announced, again = again, nil end
  if now < announced then return nil end  -- that message has yet to go out
  local oldest = tonumber(redis.call('ZSCORE', key.handoffs('*:groups'), group) or now)
  local is_quiet = oldest <= announced and now < announced + QUIET_MS
  if is_quiet and again then return nil end
  local due = math.max(now + GATHER_MS, announced + (is_quiet and QUIET_MS or LEAST_GAP_MS))
  write_hash(mark, times, {format = FORMAT, at = is_quiet and announced or due, again = is_quiet and due})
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

-- A message about a run that is being erased may stand for others too. If so, this returns the id and
-- the JSON of one to take its place, which has nothing of that run.
function messages.replacement(sink, run, delivery)
  local deliveries = key.deliveries(sink)
  local json, group, more = unpack(redis.call('HMGET', deliveries, delivery, delivery .. '/group', delivery .. '/more'))
  local others = tonumber(more or 1) - 1
  if group and redis.call('EXISTS', key.handoffs('*:group:' .. group)) == 0 then
    redis.call('DEL', key.announced(sink .. ':' .. group))
    group = nil
  end
  if not group and others == 0 then return nil end
  local id, about = 'erased-' .. run.serial .. string.sub(delivery, #run.id + 1), cjson.decode(json)
  if others > 0 then
    redis.call('HSET', deliveries, id .. '/more', others)
  else
    redis.call('HSET', deliveries, id .. '/group', group)
  end
  return id, cjson.encode{format = FORMAT, erased = true, agent = run.agent, reason = about.reason, final = about.final}
end

return messages
