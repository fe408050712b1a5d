#!lua flags=allow-oom
-- Gives a permit back, to the next run in line if there is one.

local permits = require('permits/permits')

permits.release(args.tool, args.permit)
