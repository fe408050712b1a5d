#!lua flags=no-writes
-- Reads the messages after the first args.read, up to any cancel.

local run = read_hash(key.run(args.id))
local messages = {}
for number = args.read + 1, tonumber(run.cancel and run.sent_before_cancel or run.sent or 0) do
  messages[#messages + 1] = redis.call('HGET', key.inbox(args.id), number) or nil
end
return reply{messages = messages, cancelled_by = run.cancel}
