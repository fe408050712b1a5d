"""Every key in the store. Python and Lua both build theirs from this table."""

KEYS = {
    # Each run
    "run": "run:%s",  # hash: what scripts must know of a run, described in lua/_shared.lua
    "log": "log:%s",  # stream: records at VERSION-0, live text at VERSION-1 and on
    "late": "late:%s",  # hash: attempt -> what it returned too late
    "packet": "packet:%s",  # string: an ending, by packet id
    "claim": "claim:%s",  # hash: the run that a submitter's idempotency key names
    # Scheduling
    "due": "due",  # sorted set: when each live run next needs the dispatcher
    "queues": "queues",  # set: every queue that has had a run
    "queued": "queued:%s",  # sorted set: a queue's runs that wait for room, by rank
    "admitted": "admitted:%s",  # set: a queue's runs that are sent or leased
    "wake": "wake",  # list: tells a dispatcher not to wait for its next tick
    "nudge": "nudge:%s",  # list: tells a worker that one of its runs was cancelled
    "gate": "gate:%s",  # hash: a model's back-off and breaker
    "gates": "gates",  # hash: each gate whose breaker has ever opened -> its model
    # The fleet
    "workers": "workers",  # hash: worker -> its latest heartbeat
    "manifests": "manifests",  # hash: agent -> manifest
    "offered": "offered",  # sorted set: when a worker last offered each agent
    "reporter": "reporter",  # hash: the dispatcher that reports the fleet's metrics
    # Indexes
    "serial": "serial",  # string: how many runs were ever submitted
    "runs": "runs",  # sorted set: every run, by serial number
    "handoffs": "handoffs",  # sorted set: packets with an open handoff, by age
    "counters": "counters",  # hash: metric series -> total
}


def key(prefix: str, name: str, *ids: str) -> str:
    return f"{prefix}:{KEYS[name] % ids}"


def lua_table() -> str:
    """The Lua for a table `key`, in which `key.due` is a string and `key.run` a function."""
    fields = [
        f"{name} = function(id) return prefix .. ':{pattern[:-2]}' .. id end"
        if pattern.endswith("%s")
        else f"{name} = prefix .. ':{pattern}'"
        for name, pattern in KEYS.items()
    ]
    return f"local prefix = ARGV[1] local key = {{{', '.join(fields)}}}"
