#!lua flags=allow-oom
-- Notes the memory that was just measured. With args.take, it counts that many bytes as used, if
-- there is space and they leave no more than args.ceiling in use.
-- Answers with whether it did, and with the room.
-- Uses _room.lua.

if args.memory then note_memory(args.memory) end
local room = read_room()
local fits = not args.take or has_space(room, args.take) and room[1] + args.take <= args.ceiling
if args.take and fits then room[1] = redis.call('HINCRBY', key.room, 'used', args.take) end
return {now, fits, room}
