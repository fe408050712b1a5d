"""Redis, the one source of truth.

Each folder is one duty, with its Lua scripts beside it. Each script has one typed Python function,
and nothing outside this package talks to Redis.
"""
