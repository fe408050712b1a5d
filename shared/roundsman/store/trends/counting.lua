-- Counts endings, resolutions and spend by hour and by day. Every key expires.
--
-- A bucket is hHOUR or dDAY, numbered from 1970. Its hash, in each scope, has the fields
--   ended|AGENT|REASON  resolved|AGENT|REASON        how many
--   ended_ms|AGENT|  resolved_ms|AGENT|  micros|AGENT|   their durations, and the spend
--   listed                                           how many lines an hour's lists have
-- An hour has a list for each of its counts, with a line for each one counted, so that the two
-- cannot differ. A line names its run by serial number, which says nothing once that is erased.

local headers = require('runs/headers')

local counting = {}

local MINUTE_MS, HOUR_MS, DAY_MS = 60000, 3600000, 86400000
-- Enough for the longest period's hours, and for the days of the period before it.
local HOURS_KEPT_MS, DAYS_KEPT_MS = 32 * DAY_MS, 61 * DAY_MS

local function buckets_at(ms)
  local hour = {name = 'h' .. math.floor(ms / HOUR_MS), kept_ms = HOURS_KEPT_MS}
  return {hour, {name = 'd' .. math.floor(ms / DAY_MS), kept_ms = DAYS_KEPT_MS}}
end

-- The key can be new only if the field is.
local function add(bucket, hash, field, amount)
  local total = redis.call('HINCRBY', hash, field, amount)
  if total == amount then redis.call('PEXPIRE', hash, bucket.kept_ms, 'NX') end
  return total
end

local function add_in_both_scopes(run, buckets, field, amount)
  for _, bucket in ipairs(buckets) do
    add(bucket, key.trend('*:' .. bucket.name), field, amount)
    add(bucket, key.trend(run.scope .. ':' .. bucket.name), field, amount)
  end
end

local function add_to_tenants(run, buckets, field, amount)
  for _, bucket in ipairs(buckets) do
    local tenants = key.trend_tenants(bucket.name)
    if tonumber(redis.call('ZINCRBY', tenants, amount, run.scope .. '|' .. field)) == amount then
      redis.call('PEXPIRE', tenants, bucket.kept_ms, 'NX')
      redis.call('SET', key.trend_name(run.scope), run.tenant, 'PX', DAYS_KEPT_MS)
      redis.call('SET', key.trend_since, now, 'NX')
    end
  end
end

-- `event` is a `TrendEvent` in Python.
function counting.add_event(run, event)
  local buckets, field = buckets_at(now), event.kind .. '|' .. run.agent .. '|' .. event.reason
  add_in_both_scopes(run, buckets, field, 1)
  add_in_both_scopes(run, buckets, event.kind .. '_ms|' .. run.agent .. '|', event.ms)
  if event.kind == 'ended' then add_to_tenants(run, buckets, field, 1) end

  local hour = buckets[1]
  local line = string.format('%s %d %d %d %s', run.serial, event.number, now % HOUR_MS, event.ms, event.how)
  for _, scope in ipairs({'*', run.scope}) do
    local name = scope .. ':' .. hour.name
    local list, position = key.trend_list(name .. ':' .. field), add(hour, key.trend(name), 'listed', 1)
    if redis.call('RPUSH', list, string.format('%d %s', position, line)) == 1 then
      redis.call('PEXPIRE', list, hour.kept_ms)
    end
  end
end

-- Counts what the run has spent since its header noted `uncounted_from`, in the hour of that note.
function counting.add_spend(run)
  local buckets, field = buckets_at(run.uncounted_minute * MINUTE_MS), 'micros|' .. run.agent .. '|'
  local micros = run.spent - run.uncounted_from
  add_in_both_scopes(run, buckets, field, micros)
  add_to_tenants(run, buckets, field, micros)
  headers.set(run, {uncounted_from = false, uncounted_minute = false})
end

return counting
