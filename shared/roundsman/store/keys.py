"""Every key in the store. Python and Lua both build theirs from this table.

The patterns are part of the stored format. The names are not.
"""

from collections.abc import Iterable

from roundsman.core.values import digest

KEYS = {
    # Each run
    "run": "run:%s",  # hash: its header, described in runs/headers.lua
    "log": "log:%s",  # stream: records at VERSION-0, live text at VERSION-1 and on
    "late": "late:%s",  # hash: attempt -> what it returned too late
    "inbox": "inbox:%s",  # hash: its unread messages by number, and the signals that it keeps
    "files": "files:%s",  # hash: digest -> an attachment in base64
    "packed": "packed:%s",  # string: a finished run's log, files and packets, compressed
    "children": "children:%s",  # set: the sub-agents' runs that it still waits for
    "tree": "tree:%s",  # list: a root's descendants, in the order in which they began
    "ending_signal": "bell:%s",  # stream, for a few seconds: wakes those who wait for an ending
    "packet": "packet:%s",  # string: an ending, by packet id
    "idempotency": "idempotency:%s",  # hash: the run that a submitter's idempotency key names
    # Scheduling
    "due": "due",  # sorted set: when each live run next needs the dispatcher
    "queues": "queues",  # hash: how many runs wait for a slot in each queue
    "queued": "queued:%s",  # sorted set, for each QUEUE:SCOPE: a tenant's line, by rank
    "turns": "turns:%s",  # sorted set: the tenants that have a line in a queue, by their turn
    "turn": "turn",  # string: the last turn that was given out
    "parked": "parked:%s",  # sorted set: the turns that a tenant at its cap is owed, by queue
    "ever_parked": "ever_parked",  # set: tenants to look at again when a cap changes
    "admitted": "admitted:%s",  # set: a queue's runs that are sent or leased
    "slots": "slots",  # hash: queue:NAME -> the fleet's slots for it, as of the last tick
    "wake": "wake",  # list: tells a dispatcher not to wait for its next tick
    "cancel_signal": "nudge:%s",  # list: tells a worker that one of its runs was cancelled
    # Cron schedules
    "schedule": "schedule:%s",  # hash, for each AGENT:NAME: described in cron/schedules.lua
    "schedules": "schedules",  # sorted set: when a dispatcher must next look at each schedule
    "schedules_of": "schedules_of:%s",  # set: an agent's schedules
    # Batches
    "batch": "batch:%s",  # hash: described in batches/pacing.lua
    "batch_backlog": "backlog:%s",  # sorted set: a batch's runs that wait to be let in, by rank
    "batch_active": "active:%s",  # set: those that were let in, until they end or their clock stops
    "batch_blocked": "blocked:%s",  # hash: a batch's run -> the open handoffs of its sub-agents
    "batch_waiting": "waiting:%s",  # hash: a batch's run -> how many of its tree have open waits
    "batches": "batches:%s",  # sorted set, for each SCOPE:all: batches by age
    "batches_due": "batches_due",  # sorted set: when the sweep is to cancel more of a batch
    # Breakers and rate limits
    "breaker": "gate:%s",  # hash: a model's breaker, or the back-off of one credential
    "breakers": "gates",  # hash: each breaker that has ever opened -> its model
    "paused": "paused",  # sorted set: until when each breaker or credential may hold calls back
    "rate_calls": "calls:%s",  # sorted set: a rate-limited model's calls of the last minute
    "rate_tokens": "weights:%s",  # hash: their tokens
    # Tools with max_concurrency
    "permits": "permits:%s",  # hash, for each tool: described in permits/permits.lua
    "permit_line": "permit_line:%s",  # sorted set: the runs that wait for a tool, by their turn
    "permits_due": "permits_due",  # sorted set: when the sweep is to check a tool's permits
    # Tenants
    "tenant": "tenant:%s",  # hash: a scope's caps, and what it has queued, running, held and spent
    "capped": "capped",  # set: the tenants that were given caps
    # The fleet
    "workers": "workers",  # hash: worker -> its latest heartbeat
    "process": "process:%s",  # hash: until when a worker's process is known to exist, and to run
    "release": "release:%s",  # string: the code that the workers of a release's queue run
    "stall": "stall",  # hash: when the next sweep is expected, and Redis's last stall
    "store_memory": "room",  # hash: Redis's memory in use, its limit, and what is held for results
    "key_check": "key_check",  # string: tells whether a process has the fleet's secret key
    "replicas_seen": "replicated:history",  # hash: SERVER:COUNT -> when it had so many replicas
    "manifests": "manifests",  # hash: agent -> manifest
    "agents_seen": "offered",  # sorted set: when a worker last served each agent
    "reporter": "reporter",  # hash: the dispatcher that reports the fleet's metrics
    # Lists. A scope is `*` or one tenant's; a facet is `all`, `agent:NAME` and so on.
    "serial": "serial",  # string: how many runs were ever submitted
    "runs": "runs:%s",  # sorted set, for each SCOPE:FACET: runs by serial number
    "archived_runs": "archived:%s",  # sorted set, for each SCOPE:FACET: see lists/serials.lua
    "tagged": "tagged",  # sorted set: each tag of each run: see lists/search.lua
    "texts": "texts",  # hash: serial -> what is kept of the run's prompt: see texts.py
    "periods": "periods",  # hash: each hundred serial numbers -> when those runs were submitted
    "handoffs": "handoffs:%s",  # sorted set, for each SCOPE:FACET: open handoffs by age
    "summary": "card:%s",  # hash: the summary of an open handoff
    # Totals
    "counters": "counters",  # hash: metric series -> total
    "usage": "usage:%s",  # hash, for each MONTH:SCOPE: series -> total
    "months": "months",  # set: every month that has usage
    "spenders": "spenders:%s",  # set: a month's tenants
    # Trends, described in trends/counting.lua. A bucket is an hour or a day.
    "trend": "trend:%s",  # hash, for each SCOPE:BUCKET: what was counted in it
    "trend_list": "counted:%s",  # list, for each SCOPE:HOUR:FIELD: a line for each one counted
    "trend_tenants": "trend_tenants:%s",  # sorted set, for each bucket: SCOPE|FIELD by its total
    "trend_name": "trend_name:%s",  # string: a scope's tenant, until that is erased
    "trend_since": "trend_since",  # string: when the first was counted
    # Retention
    "finished": "resting",  # sorted set: finished roots that are not yet packed, by when they ended
    "to_archive": "to_archive",  # sorted set: finished roots that packing is done with, likewise
    "unarchived": "thawed",  # sorted set: roots that format 1 read back from an archive
    "catalog": "catalog",  # hash: a packed or archived run -> its header: see retention/catalog.lua
    "scopes": "scopes",  # hash: each tenant that has had a run in the catalog -> its scope
    "catalog_ids": "catalog:%s",  # hash, for each hundred serial numbers: serial -> archived run
    "archives": "archives",  # set: the URL of every archive that this fleet has used
    "snapshot_dirs": "snapshot_dirs",  # set: every folder to which its workers wrote snapshots
    "erasing": "erasing",  # set: erased roots whose files are yet to be deleted
    # Toolsets
    "memory": "memory:%s",  # hash, for each SCOPE:NAME: title -> note
    "memories": "memories:%s",  # set: the names of a scope's memories
    "workspaces": "workspaces:%s",  # hash: a run's sandboxes by name, and the host of each
    # Delivery
    "sink": "sink:%s",  # hash: a sink, and how its deliveries are going
    "sinks": "sinks",  # set: every sink
    "subscribers": "subscribers:%s",  # set: the sinks of AGENT's on_end, or of waits:AGENT
    "outbox": "outbox:%s",  # sorted set: a sink's deliveries, by when to try each
    "deliveries": "parcels:%s",  # hash: the packet of each
    "announced": "announced:%s",  # hash, for each SINK:SUBJECT: see outbox/messages.lua
    "sinks_waiting": "mail",  # set: the sinks that have deliveries waiting
    "delivery_signal": "post",  # list: tells a dispatcher that there is a new delivery
    # Access
    "tokens": "tokens",  # hash: a token's hash -> the token
    "token_names": "token_names",  # hash: a token's name -> its hash
    "pass_": "pass:%s",  # string: the token that a session or a sign-in link stands for
    "vault": "vault:%s",  # hash: a scope's credentials, encrypted, by server
    "vaults": "vaults",  # set: the tenants that have credentials
    "refreshing": "refreshing:%s",  # string: who is refreshing a credential
}

SERIES_SEPARATOR = "|"


def scope_of(tenant: str | None) -> str:
    """A tenant's part of a key, or `*` for all tenants. A name is any text, so it is hashed."""
    return "*" if tenant is None else digest(tenant)


def key(prefix: str, name: str, *ids: str) -> str:
    return f"{prefix}:{KEYS[name] % ids}"


def lua_table(names: Iterable[str]) -> str:
    """The Lua for a table `key`, in which `key.due` is a string and `key.run` a function."""
    fields = [
        f"{name} = function(id) return ARGV[1] .. ':{KEYS[name][:-2]}' .. id end"
        if KEYS[name].endswith("%s")
        else f"{name} = ARGV[1] .. ':{KEYS[name]}'"
        for name in names
    ]
    return f"local key = {{{', '.join(fields)}}}"
