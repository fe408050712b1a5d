#!lua flags=allow-oom
-- Holds money under every cap that a run shares: its ancestors', its batch's and its tenant's.
-- args.committed is what the run has spent and holds, with what it has yet to store. It is granted
-- args.most more, or what is unspent if that is at least args.least. Its next commit replaces the
-- hold with the log's.

local caps = require('tenants/caps')
local headers = require('runs/headers')
local pacing = require('batches/pacing')

local run = headers.read(args.id)
if not run or run.token ~= args.token then return reply{outcome = 'fenced'} end

local own = args.committed - run.spent
local grant, unheld, tightest = args.most, math.huge, false
local function respect(owner, cap, spent, held)
  local unspent = cap - spent - own
  if unspent < grant then grant, tightest = unspent, owner end
  unheld = math.min(unheld, unspent - (held - run.held))
end

for _, id in ipairs(headers.ancestors(run)) do
  local above = read_hash(key.run(id))
  if above.cap then
    respect(id, above.cap, above.spent + (above.spent_below or 0), above.held + (above.held_below or 0))
  end
end
local batch = run.batch and pacing.read(run.batch)
if batch then respect('batch', batch.cap, batch.spent, batch.held) end
local monthly = caps.get(run.scope, 'monthly_micros')
if monthly then
  local used = redis.call('HMGET', key.tenant(run.scope), 'spent:' .. args.month, 'held')
  respect('tenant', monthly, used[1] or 0, used[2] or 0)
end

local function must_wait()
  if batch then headers.set(run, {lacks_money = 1}) end
  return reply{outcome = 'held'}
end

if grant < args.least then
  -- Only the first run of a batch to find this stops for it. The others wait behind its handoff.
  if batch and (tightest == 'batch' or tightest == 'tenant') then
    if batch.stopped_by and batch.stopped_by ~= run.id then return must_wait() end
    pacing.set(batch, {stopped_by = run.id})
  end
  return reply{outcome = 'spent', micros = math.max(0, grant), cap_of = tightest}
end
if grant > unheld then return must_wait() end  -- others may yet give it back
headers.set(run, {lacks_money = false})

-- Only a commit lowers a hold, so that a request which arrives late frees nothing.
if own + grant > tonumber(run.held) then
  caps.pass_up(run, 0, own + grant - run.held)
  headers.set(run, {held = own + grant})
end
return reply{outcome = 'ok', micros = grant, cap_of = tightest}
