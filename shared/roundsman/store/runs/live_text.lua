#!lua flags=allow-oom
-- Appends live text after the run's last record.
-- Payload: the text.

local headers = require('runs/headers')
local logs = require('runs/logs')

local run = headers.read(args.id)
if run and run.token == args.token then logs.append_live_text(run, args.position, next_payload()) end
