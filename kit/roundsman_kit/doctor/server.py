"""Checks the Redis server: its kind, settings, replicas and Sentinels."""

from collections.abc import Iterator, Mapping
from typing import Any

from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from roundsman.core.errors import SetupError
from roundsman.store.connection import finish
from roundsman.store.endpoint import Endpoint
from roundsman.store.server import OLDEST_REDIS
from roundsman.store.store import Store
from roundsman_kit.doctor.findings import Finding, verdict

Info = Mapping[str, str]

WATERMARK_PERCENT = 80  # as in submit.lua
MAX_REPLICA_LAG_S = 5
FEWEST_SENTINELS = 3


def check_kind(info: Info) -> Iterator[Finding]:
    """On a server that fails any of these, no script can run."""
    version = info.get("redis_version", str(OLDEST_REDIS))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    is_recent = int(version.partition(".")[0]) >= OLDEST_REDIS
    yield verdict(
        "version", is_recent, f"{name}.", f"Use Redis {OLDEST_REDIS} or later, or Valkey."
    )
    is_cluster = info.get("cluster_enabled") == "1"
    detail = f"Cluster mode is {'on' if is_cluster else 'off'}."
    mend = "Use a server with cluster-enabled no: one script writes keys of many slots."
    yield verdict("cluster", not is_cluster, detail, mend)
    is_replica = info.get("role") == "slave"
    detail = f"It is a {'replica' if is_replica else 'primary'}."
    yield verdict("role", not is_replica, detail, "Point ROUNDSMAN_REDIS_URL at the primary.")


def check_safety(store: Store, endpoint: Endpoint, info: Info) -> Iterator[Finding]:
    yield from _durability(info, _fsync_policy(store))
    yield _memory(info)
    yield _replicas(info)
    if endpoint.service:
        yield from _failover(endpoint, info)
    if endpoint.tls:
        is_checked = endpoint.tls["ssl_check_hostname"]
        detail = f"The server's name is {'' if is_checked else 'not '}checked in its certificate."
        mend = "Take ssl_cert_reqs and ssl_check_hostname out of the URL, and set ssl_ca_certs."
        yield verdict("tls", is_checked, detail, mend)


def _set(setting: str) -> str:
    return f"Run `CONFIG SET {setting}`, and put the same in the server's configuration."


def _fsync_policy(store: Store) -> str | None:
    try:
        reply = finish(store.link.connection.call("CONFIG", "GET", "appendfsync"))
    except (SetupError, ResponseError):  # hosted servers deny CONFIG, or remove it
        return None
    return reply[1] if reply else None


def _durability(info: Info, fsync: str | None) -> Iterator[Finding]:
    policy = info.get("maxmemory_policy", "noeviction")
    mend = _set("maxmemory-policy noeviction")
    yield verdict("eviction", policy == "noeviction", f"maxmemory-policy is {policy}.", mend)
    if info.get("aof_enabled") != "1":
        detail = "appendonly is off, so a restart loses runs and may repeat effects."
        yield Finding("appendonly", "problem", detail, _set("appendonly yes"))
        return
    yield Finding("appendonly", "ok", "appendonly is on.")
    if fsync is None:
        mend = "Ask its operator whether appendfsync is always."
        yield Finding("appendfsync", "note", "The server does not allow CONFIG GET.", mend)
    else:
        risk = "" if fsync == "always" else ", so a power cut loses acknowledged writes"
        detail = f"appendfsync is {fsync}{risk}."
        yield verdict("appendfsync", not risk, detail, _set("appendfsync always"))
    written = info.get("aof_last_write_status", "ok") == "ok"
    detail = f"The last write to the append-only file {'succeeded' if written else 'failed'}."
    yield verdict("disk", written, detail, "Free space on the server's disk, and read its log.")


def _memory(info: Info) -> Finding:
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    if not (limit := int(info.get("maxmemory", 0))):
        detail = f"{used / 1e6:.1f} MB used, with no maxmemory."
        mend = "Set maxmemory, so that submits are refused before the machine runs out."
        return Finding("memory", "note", detail, mend)
    percent = 100 * used / limit
    detail = f"{percent:.0f}% of {limit / 1e6:.1f} MB used. Submits stop at {WATERMARK_PERCENT}%."
    return verdict("memory", percent <= WATERMARK_PERCENT, detail, "Raise maxmemory.")


def _replicas(info: Info) -> Finding:
    lines = [info.get(f"slave{n}", "") for n in range(int(info.get("connected_slaves", 0)))]
    replicas = [dict(field.partition("=")[::2] for field in line.split(",")) for line in lines]
    if not replicas:
        mend = "Add a replica if runs must outlive the server's disk."
        return Finding("replicas", "note", "There is none.", mend)
    in_step = sum(
        replica.get("state") == "online" and int(replica.get("lag", 0)) <= MAX_REPLICA_LAG_S
        for replica in replicas
    )
    mend = "Mend or detach those that lag: a failover to one loses runs and may repeat effects."
    return verdict("replicas", in_step == len(lines), f"{in_step} of {len(lines)} in step.", mend)


def _failover(endpoint: Endpoint, info: Info) -> Iterator[Finding]:
    states = [_sentinels_view(endpoint, host, port) for host, port in endpoint.sentinels]
    watching = [state for state in states if state]
    known = min((state["num-other-sentinels"] + 1 for state in watching), default=0)
    detail = f"{len(watching)} of {len(states)} in the URL answer, and know of {known}."
    is_sound = len(watching) == len(states) and known >= FEWEST_SENTINELS
    mend = f"Keep {FEWEST_SENTINELS} or more watching {endpoint.service}, and name them in the URL."
    yield verdict("sentinels", is_sound, detail, mend)

    is_guarded = "min_slaves_good_slaves" in info  # shown only while the setting is in force
    detail = "A primary with no replica refuses writes."
    if not is_guarded:
        detail = "A primary that is cut off takes writes, which a failover then loses."
    mend = f"{_set('min-replicas-to-write 1')} Do so on each replica too."
    yield verdict("failover", is_guarded, detail, mend)


def _sentinels_view(endpoint: Endpoint, host: str, port: int) -> Any:
    once = Retry(NoBackoff(), 0)
    try:
        with Redis(host, port, retry=once, **endpoint.sentinel_options) as sentinel:
            return sentinel.sentinel_masters().get(endpoint.service)
    except RedisError:
        return None
