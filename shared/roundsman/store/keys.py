"""Every key in the store. Python and Lua both build theirs from this table."""

from collections.abc import Iterable

from roundsman.core.values import digest

KEYS = {
    # Each run
    "run": "run:%s",  # hash: what scripts must know of a run, described in lua/_shared.lua
    "log": "log:%s",  # stream: records at VERSION-0, live text at VERSION-1 and on
    "late": "late:%s",  # hash: attempt -> what it returned too late
    "inbox": "inbox:%s",  # hash: messages that the run has not yet heard, by number
    "files": "files:%s",  # hash: digest -> an attachment in base64
    "children": "children:%s",  # set: those that the run still waits for
    "tree": "tree:%s",  # list: a root's descendants, in the order in which they began
    "bell": "bell:%s",  # stream, for a few seconds: wakes those who wait for an ending
    "packet": "packet:%s",  # string: an ending, by packet id
    "idempotency": "idempotency:%s",  # hash: the run that a submitter's idempotency key names
    # Scheduling
    "due": "due",  # sorted set: when each live run next needs the dispatcher
    "queues": "queues",  # hash: how many runs wait for room in each queue
    "queued": "queued:%s",  # sorted set, for each QUEUE:SCOPE: a tenant's line, by rank
    "turns": "turns:%s",  # sorted set: the tenants that have a line in a queue, by their turn
    "turn": "turn",  # string: the last turn that was given out
    "parked": "parked:%s",  # sorted set: the turns that a tenant at its cap is owed, by queue
    "ever_parked": "ever_parked",  # set: tenants to look at again when a cap changes
    "admitted": "admitted:%s",  # set: a queue's runs that are sent or leased
    "wake": "wake",  # list: tells a dispatcher not to wait for its next tick
    "nudge": "nudge:%s",  # list: tells a worker that one of its runs was cancelled
    "gate": "gate:%s",  # hash: a model's back-off and breaker
    "gates": "gates",  # hash: each gate whose breaker has ever opened -> its model
    "calls": "calls:%s",  # sorted set: a rate-limited model's calls of the last minute
    "weights": "weights:%s",  # hash: their tokens
    # Tenants
    "tenant": "tenant:%s",  # hash: a scope's caps, and what it has queued, running, held and spent
    "capped": "capped",  # set: the tenants that were given caps
    # The fleet
    "workers": "workers",  # hash: worker -> its latest heartbeat
    "process": "process:%s",  # hash: until when a worker's process is known to exist, and to run
    "release": "release:%s",  # string: the code that the workers of a release's queue run
    "stall": "stall",  # hash: when the next sweep is expected, and the store's last stall
    "room": "room",  # hash: Redis's memory in use, its limit, and what is held for results
    "key_check": "key_check",  # string: tells whether a process has the fleet's secret key
    "is_broker": "is_broker",  # string: set while workers take their messages from this Redis
    "replicated": "replicated",  # string: written so that WAIT has a write to wait for
    "manifests": "manifests",  # hash: agent -> manifest
    "offered": "offered",  # sorted set: when a worker last offered each agent
    "reporter": "reporter",  # hash: the dispatcher that reports the fleet's metrics
    # Lists. A scope is `*` or one tenant's; a facet is `all`, `agent:NAME` and so on.
    "serial": "serial",  # string: how many runs were ever submitted
    "runs": "runs:%s",  # sorted set, for each SCOPE:FACET: runs by serial number
    "handoffs": "handoffs:%s",  # sorted set, for each SCOPE:FACET: open handoffs by age
    "card": "card:%s",  # hash: an open handoff in brief
    # Totals
    "counters": "counters",  # hash: metric series -> total
    "usage": "usage:%s",  # hash, for each MONTH:SCOPE: series -> total
    "months": "months",  # set: every month that has usage
    "spenders": "spenders:%s",  # set: a month's tenants
    # Memory
    "memory": "memory:%s",  # hash, for each SCOPE:NAME: title -> note
    "memories": "memories:%s",  # set: the names of a scope's memories
    # Keeping
    "resting": "resting",  # sorted set: finished roots that are still in Redis, by when they ended
    "thawed": "thawed",  # sorted set: roots that were read back from an archive, by when
    "archives": "archives",  # set: the URL of every archive that this fleet has used
    "snapshot_dirs": "snapshot_dirs",  # set: every folder to which its workers wrote snapshots
    "erasing": "erasing",  # set: erased roots whose files are yet to be deleted
    # Hands
    "vault": "vault:%s",  # hash: a scope's credentials, encrypted, by name
    "vaults": "vaults",  # set: the tenants that have credentials
    "refreshing": "refreshing:%s",  # string: who is refreshing a credential
    "workspaces": "workspaces:%s",  # hash: a run's sandboxes by name, and the host of each
    # Delivery
    "sink": "sink:%s",  # hash: a sink, and how its deliveries are going
    "sinks": "sinks",  # set: every sink
    "subscribers": "subscribers:%s",  # set: an agent's sinks
    "outbox": "outbox:%s",  # sorted set: a sink's parcels, by when to try each
    "parcels": "parcels:%s",  # hash: a sink's parcels
    "mail": "mail",  # set: the sinks that have parcels
    "post": "post",  # list: tells a dispatcher that there is a new parcel
    # Access
    "tokens": "tokens",  # hash: a token's hash -> the token
    "token_names": "token_names",  # hash: a token's name -> its hash
    "pass_": "pass:%s",  # string: the token that a session or a sign-in link stands for
}

SERIES_SEPARATOR = "|"


def scope_of(tenant: str | None) -> str:
    """A tenant's name is any text, so keys hold a digest of it."""
    return "*" if tenant is None else digest(tenant)


def key(prefix: str, name: str, *ids: str) -> str:
    return f"{prefix}:{KEYS[name] % ids}"


def lua_table(names: Iterable[str]) -> str:
    """The Lua for a table `key`, in which `key.due` is a string and `key.run` a function."""
    fields = [
        f"{name} = function(id) return prefix .. ':{KEYS[name][:-2]}' .. id end"
        if KEYS[name].endswith("%s")
        else f"{name} = prefix .. ':{KEYS[name]}'"
        for name in names
    ]
    return f"local prefix = ARGV[1] local key = {{{', '.join(fields)}}}"
