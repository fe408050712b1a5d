#!lua flags=allow-oom
-- Takes a run's lease away. It is for recovery, when no worker is running.

local headers = require('runs/headers')
local queues = require('schedule/queues')

local run = headers.read(args.id)
if run and run.place == 'leased' then queues.vacate(run, 'waiting') end
