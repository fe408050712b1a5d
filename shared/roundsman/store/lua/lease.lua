#!lua
-- Gives a worker the lease, if the message is the one that the run waits for.
-- For a run's first round it writes nothing if the worker may presume the lease, which saves an fsync.
-- Answers with the run's hash, and with its records from args.known on, if they fit a page.
-- Uses _leases.lua.
-- Uses _pages.lua.

local MAX_RECORDS = 32

local id = args.id
local run = read_hash(key.run(id))
if run.token ~= args.token then
  if run.place ~= 'sent' or tonumber(run.version) ~= args.version then return {now, false, {}} end
  run.waited = math.max(0, now - (run.ready or now))
  local presumed = '1/' .. run.op .. '/' .. args.token
  if run.waited < args.presume_within_ms and is_on_offer(run, presumed) then
    run.token = presumed
  else
    redis.call('HSET', key.run(id), 'waited', run.waited)
    grant_lease(id, run, args.token, args.worker)
  end
end
run.shares_money = shares_money(run) and 1 or 0

local header = {}
for field, value in pairs(run) do
  header[#header + 1] = field
  header[#header + 1] = value
end
if args.version - args.known >= MAX_RECORDS then return {now, header, {}} end
local wanted = args.version - args.known + 1
local records = read_page(id, args.known .. '-0', wanted, {records = true})
return {now, header, #records == wanted and records or {}}
