#!lua flags=allow-oom
-- Stores the check value of the fleet's key, and answers with the one that then stands.
-- Payloads: the new value; then the one that it replaces, or an empty one if there is to be none.

if (redis.call('GET', key.key_check) or '') == ARGV[5] then redis.call('SET', key.key_check, ARGV[4]) end
return {now, redis.call('GET', key.key_check)}
