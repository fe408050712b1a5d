"""Redis as the one source of truth: keys, one Lua file per atomic step, and typed calls to them."""
