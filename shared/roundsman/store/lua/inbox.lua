#!lua flags=no-writes
-- Reads the messages after args.heard; who has cancelled the run; and how many came before that.

local run = redis.call('HMGET', key.run(args.id), 'sent', 'cancel', 'sent_before_cancel')
local messages = {}
for number = args.heard + 1, tonumber(run[1]) or 0 do
  messages[#messages + 1] = redis.call('HGET', key.inbox(args.id), number) or nil
end
return {now, messages, run[2], (run[3] or 0) - args.heard}
