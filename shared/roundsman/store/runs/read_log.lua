#!lua flags=no-writes
-- Reads a page of a run's log.

local logs = require('runs/logs')

local items, next_start = logs.read_page(args.id, args.start, args.most, args)
return reply{items = items, next_start = next_start}
