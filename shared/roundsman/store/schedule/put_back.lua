#!lua flags=allow-oom
-- Gives up a lease with nothing written, for a run that this worker cannot serve.
-- The pause grows, so that a run which no worker can serve does not keep them all busy.

local headers = require('runs/headers')
local queues = require('schedule/queues')

local FIRST_PAUSE_MS, MAX_PAUSE_MS = 50, 30000

local run = headers.read(args.id)
if run and run.token == args.token then
  queues.wait(run, now + math.min(FIRST_PAUSE_MS * 2 ^ (run.sends - 1), MAX_PAUSE_MS))
  signal(key.wake)
end
