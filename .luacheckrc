std = "lua51"
max_line_length = 120
-- From Redis, from the script loader, and from prelude.lua.
read_globals = {
  "redis", "cjson", "ARGV",
  "key", "FORMAT",
  "args", "now", "next_payload", "read_hash", "write_hash", "reply", "signal", "count",
}
files["shared/roundsman/store/prelude.lua"] = {ignore = {"211", "311"}}  -- scripts use what it defines
