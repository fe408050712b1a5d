#!lua flags=allow-oom
-- Adds a search to the metrics. Sent twice, it counts twice, which does no harm.

for series, amount in pairs(args.counts) do count(series, amount) end
