-- Each tool with `max_concurrency` has so many permits, and a line of runs that wait for one.
--
-- A tool's hash has its `limit`, and a field for each permit that is out:
--   a call's    names its worker, which releases it once none of the call's code is running
--   a task's    names its run, and is taken back once that no longer waits for the task
--   a run's id  is kept for that run, whose turn has come, until its next round

local headers = require('runs/headers')
local workers = require('fleet/workers')

local permits = {TASK_OF = 'task of '}

local KEPT, OTHER_FIELDS = 'kept', 2
local BEHIND_OTHER_RUNS, CHECK_MS, MOST_TOOLS = 1e14, 1000, 16

function permits.free(tool)
  local hash = key.permits(tool)
  return tonumber(redis.call('HGET', hash, 'limit') or 0) - (redis.call('HLEN', hash) - OTHER_FIELDS)
end

local function leave_line(tool, id)
  if redis.call('ZREM', key.permit_line(tool), id) == 1 then count('runs_awaiting_tool|' .. tool, -1) end
end

function permits.join_line(tool, run)
  local rank = redis.call('INCR', key.turn) + (run.batch and BEHIND_OTHER_RUNS or 0)
  if redis.call('ZADD', key.permit_line(tool), 'NX', rank, run.id) == 1 then count('runs_awaiting_tool|' .. tool, 1) end
  redis.call('ZADD', key.permits_due, 'NX', now + CHECK_MS, tool)
  headers.set(run, {awaits_tool = tool, awaits_since = run.token})
end

-- Keeps each free permit for the next run in line, and wakes that run.
function permits.hand_over(tool)
  for _ = 1, permits.free(tool) do
    local id = redis.call('ZRANGE', key.permit_line(tool), 0, 0)[1]
    if not id then break end
    leave_line(tool, id)
    redis.call('HSET', key.permits(tool), id, KEPT)
    if redis.call('HGET', key.run(id), 'place') == 'waiting' then
      redis.call('ZADD', key.due, now, id)
      signal(key.wake)
    end
  end
end

function permits.release(tool, permit)
  redis.call('HDEL', key.permits(tool), permit)
  permits.hand_over(tool)
  if redis.call('HLEN', key.permits(tool)) == OTHER_FIELDS then redis.call('DEL', key.permits(tool)) end
end

function permits.stop_waiting(run)
  local tool = run.awaits_tool
  headers.set(run, {awaits_tool = false, awaits_since = false})
  leave_line(tool, run.id)
  permits.release(tool, run.id)
end

-- For a run that a commit lets go. It stays in line only if this very round joined it. Returns
-- whether its turn came before it had begun to wait.
function permits.follow(run, place, token)
  if place == 'waiting' and token == run.awaits_since then
    return redis.call('HEXISTS', key.permits(run.awaits_tool), run.id) == 1
  end
  permits.stop_waiting(run)
  return false
end

-- The task is being sent, or may have been by a lost worker, or is waited for.
local function is_task_under_way(permit, run)
  local token, action = string.match(permit, '^(.*)/%d+/([^/]+)$')
  local wait = '"action_id":"' .. action .. '","waits_for":"task"'
  return run.token == token or run.lost_by or string.find(run.waits or '', wait, 1, true)
end

local function is_abandoned(permit, holder)
  local run_id = string.match(holder, '^' .. permits.TASK_OF .. '(.+)')
  if run_id then return not is_task_under_way(permit, headers.read(run_id) or {}) end
  if holder ~= KEPT then return not workers.is_running(holder) end
  -- A batch that has stopped holds its runs back, for as long as a person takes.
  return tonumber(redis.call('ZSCORE', key.due, permit)) == math.huge
end

-- Takes back the permits of dead workers, for the tools that runs wait for.
function permits.sweep()
  for _, tool in ipairs(redis.call('ZRANGE', key.permits_due, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_TOOLS)) do
    local out = read_hash(key.permits(tool))
    out.format, out.limit = nil, nil
    for permit, holder in pairs(out) do
      if is_abandoned(permit, holder) then permits.release(tool, permit) end
    end
    if redis.call('EXISTS', key.permit_line(tool)) == 1 then
      redis.call('ZADD', key.permits_due, now + CHECK_MS, tool)
    else
      redis.call('ZREM', key.permits_due, tool)
    end
  end
end

return permits
