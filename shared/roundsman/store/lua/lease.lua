#!lua
-- Gives a worker the lease, if the message is the one that the run waits for.
-- For a run's first round it writes nothing if the worker may presume the lease, which saves an fsync.
-- Answers with the run's hash, and with its records from args.known on, unless they are many.
-- Uses _leases.lua.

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

local header, records = {}, {}
for field, value in pairs(run) do
  header[#header + 1] = field
  header[#header + 1] = value
end
if args.version - args.known < MAX_RECORDS then
  for version = args.known, args.version do
    records[#records + 1] = redis.call('XRANGE', key.log(id), version .. '-0', version .. '-0')[1]
  end
end
return {now, header, records}
