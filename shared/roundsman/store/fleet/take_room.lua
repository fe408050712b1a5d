#!lua flags=allow-oom
-- Notes the memory that was just measured. Then counts args.bytes more as used, if there is space
-- and they leave no more than args.ceiling in use.

local capacity = require('fleet/capacity')

if args.measured then capacity.report(args.measured) end
local memory = capacity.read()
local fits = capacity.has_space(memory, args.bytes) and memory.used + args.bytes <= args.ceiling
if fits then capacity.use(memory, args.bytes) end
return reply{taken = fits, memory = capacity.as_reply(memory)}
