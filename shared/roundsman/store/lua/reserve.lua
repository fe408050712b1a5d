#!lua flags=allow-oom
-- Holds money under every cap that a run shares: its ancestors' and its tenant's.
-- args.committed is what the run has spent and holds, with what it has yet to store. It is granted
-- args.most more, or what is unspent if that is at least args.least. Its next commit replaces the
-- hold with the log's.
-- Uses _money.lua.

local run = read_hash(key.run(args.id))
if run.token ~= args.token then return {now, 'fenced'} end

local own = args.committed - run.spent
local grant, unheld, tightest = args.most, math.huge, false
local function respect(owner, cap, spent, held)
  local unspent = cap - spent - own
  if unspent < grant then grant, tightest = unspent, owner end
  unheld = math.min(unheld, unspent - (held - run.held))
end

for _, id in ipairs(ancestors_of(run)) do
  local above = read_hash(key.run(id))
  if above.cap then
    respect(id, above.cap, above.spent + (above.spent_below or 0), above.held + (above.held_below or 0))
  end
end
local monthly = tenant_cap(run.scope, 'monthly_micros')
if monthly then
  local used = redis.call('HMGET', key.tenant(run.scope), 'spent:' .. args.month, 'held')
  respect('tenant', monthly, used[1] or 0, used[2] or 0)
end

if grant < args.least then return {now, 'spent', math.max(0, grant), tightest} end
if grant > unheld then return {now, 'held'} end  -- others may yet give it back

-- Only a commit lowers a hold, so that a request which arrives late frees nothing.
if own + grant > tonumber(run.held) then
  pass_up(run, 0, own + grant - run.held)
  redis.call('HSET', key.run(args.id), 'held', own + grant)
end
return {now, 'ok', grant, tightest}
