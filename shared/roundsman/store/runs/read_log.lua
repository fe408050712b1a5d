#!lua flags=no-writes
-- Reads a page of a run's log, or else the header of a run that is packed or archived.

local catalog = require('retention/catalog')
local logs = require('runs/logs')

local items, next_start = logs.read_page(args.id, args.start, args.most, args)
local has_no_log = #items == 0 and redis.call('EXISTS', key.log(args.id)) == 0
return reply{items = items, next_start = next_start, cold = has_no_log and catalog.reply_if_cold(args.id)}
