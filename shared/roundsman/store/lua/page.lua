#!lua flags=no-writes
-- Reads a page of a run's log.
-- Uses _pages.lua.

return {now, read_page(args.id, args.start, args.most, args)}
