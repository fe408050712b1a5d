#!lua flags=allow-oom
-- Drops a tree's content, if nothing has changed since it was copied. Its hashes stay, for lists.
-- Uses _trees.lua.

local runs = {}
for _, id in ipairs(tree_of(args.id)) do
  local run, copied = read_hash(key.run(id)), args.copied[id]
  if not run.place then return {now, 'missing'} end
  local same = copied and copied.version == tonumber(run.version)
    and copied.late >= redis.call('HLEN', key.late(id))
  if not same or run.archived or run.handoff or not is_at_rest(run) then return {now, 'changed'} end
  runs[id] = run
end

for id, run in pairs(runs) do
  drop_content(id, run)
  redis.call('HSET', key.run(id), 'archived', 1)
end
return {now, 'ok'}
