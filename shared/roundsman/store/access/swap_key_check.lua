#!lua flags=allow-oom
-- Replaces the check value of the fleet's key, if it is still the expected one. Returns the value
-- that then stands.
-- Payloads: the expected value, which is empty if there is to be none; then the new one.

if (redis.call('GET', key.key_check) or '') == next_payload() then
  redis.call('SET', key.key_check, next_payload())
end
return redis.call('GET', key.key_check) or ''
