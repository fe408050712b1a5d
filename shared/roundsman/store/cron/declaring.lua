-- Matches the schedules that a release declares to those that the store knows, so that each keeps
-- its pause and its progress through a deploy.

local schedules = require('cron/schedules')

local declaring = {}

local OUTCOMES = {'started', 'skipped', 'missed', 'refused', 'manual'}

-- The ways in which a known schedule can be the declared one, surest first.
local function ways_to_match(release)
  local function same(...)
    local fields = {...}
    return function(known, declared)
      if declared.name or not string.find(known.name, '^%d') then return false end
      if known.dropped and #fields == 1 then return false end  -- only a likeness to one that has gone
      for _, field in ipairs(fields) do
        if known[field] ~= declared[field] then return false end
      end
      return true
    end
  end
  return {
    function(known, declared) return known.name == declared.name or known['spec:' .. release] == declared.spec end,
    same('timing', 'job'),
    same('job'),
    same('timing'),
  }
end

local function create(agent, name)
  local number = 1
  while not name do
    if redis.call('SISMEMBER', key.schedules_of(agent), agent .. ':' .. number) == 0 then name = tostring(number) end
    number = number + 1
  end
  local schedule = {id = agent .. ':' .. name}
  schedules.set(schedule, {format = FORMAT, agent = agent, name = name, created = now, done = now})
  redis.call('SADD', key.schedules_of(agent), schedule.id)
  for _, outcome in ipairs(OUTCOMES) do schedules.count(schedule, outcome, 0) end
  return schedule
end

local function add_version(schedule, release, declared)
  local since = now
  for field, value in pairs(schedule) do
    if string.find(field, '^since:') then since = math.max(since, value + 1) end
  end
  schedules.set(schedule, {
    ['spec:' .. release] = declared.spec, ['since:' .. release] = since,
    spec = declared.spec, timing = declared.timing, job = declared.job,
  })
  schedules.look_at(schedule, now)
end

-- Each of `agent.schedules` has its `spec`, its digests and perhaps a `name`.
function declaring.declare(agent, release)
  local ids, unclaimed, matches = redis.call('SMEMBERS', key.schedules_of(agent.name)), {}, {}
  table.sort(ids)
  for _, id in ipairs(ids) do unclaimed[#unclaimed + 1] = schedules.read(id) end

  for _, is_match in ipairs(ways_to_match(release)) do
    for i, declared in ipairs(agent.schedules) do
      for place, known in ipairs(matches[i] and {} or unclaimed) do
        if is_match(known, declared) then
          matches[i] = table.remove(unclaimed, place)
          break
        end
      end
    end
  end

  for i, declared in ipairs(agent.schedules) do
    local schedule = matches[i] or create(agent.name, declared.name)
    schedules.set(schedule, {queue = agent.queue, dropped = false, registered = now})
    if not schedule['spec:' .. release] then add_version(schedule, release, declared) end
  end
  for _, schedule in ipairs(unclaimed) do schedules.set(schedule, {queue = agent.queue, dropped = 1}) end
end

return declaring
