#!lua flags=allow-oom
-- Appends live text after the run's last record.
-- Payload: the text.

local headers = require('runs/headers')
local logs = require('runs/logs')

local run = headers.read(args.id)
if run and run.token == args.token then
  local item_id = run.version .. '-' .. args.position
  -- A repeat fails, since its position is taken.
  if redis.pcall('XADD', key.log(run.id), item_id, 'deltas', next_payload()) == item_id then
    logs.show_to_ancestors(run, item_id)
  end
end
