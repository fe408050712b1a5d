#!lua
-- Gives a worker the lease, if the message is the one that the run waits for.
-- Answers with the run's hash, and with its records from args.known on, unless they are many.
-- Uses _leases.lua.

local MAX_RECORDS = 32

local id = args.id
local run = read_hash(key.run(id))
if run.token ~= args.token then
  if run.place ~= 'sent' or tonumber(run.version) ~= args.version then return {now, false, {}} end
  redis.call('HSET', key.run(id), 'waited', now - (run.ready or now))
  grant_lease(id, run, args.token, args.worker)
end

local header, records = redis.call('HGETALL', key.run(id)), {}
if shares_money(run) then
  header[#header + 1] = 'shares_money'
  header[#header + 1] = 1
end
if args.version - args.known < MAX_RECORDS then
  for version = args.known, args.version do
    records[#records + 1] = redis.call('XRANGE', key.log(id), version .. '-0', version .. '-0')[1]
  end
end
return {now, header, records}
