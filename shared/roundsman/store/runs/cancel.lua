#!lua flags=allow-oom
-- Asks a run, and every live run below it, to stop.

local cancelling = require('runs/cancelling')

return cancelling.cancel(args.id, args.by)
