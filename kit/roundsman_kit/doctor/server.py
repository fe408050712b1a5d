"""Checks the Redis server: its kind, settings, replicas and Sentinels."""

from collections.abc import Iterator
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from roundsman.core.rules.capacity import WATERMARK_PERCENT
from roundsman.runtime.settings import Settings
from roundsman.store.redis import durability
from roundsman.store.redis.connection import finish
from roundsman.store.redis.durability import Info, NotDurable
from roundsman.store.redis.endpoint import RedisEndpoint
from roundsman.store.redis.server import OLDEST_REDIS, memory_of
from roundsman.store.store import Store
from roundsman_kit.doctor.findings import Finding, Status, verdict

FEWEST_SENTINELS = 3


def check_kind(endpoint: RedisEndpoint, info: Info) -> Iterator[Finding]:
    """On a server that fails any of these, no script can run."""
    if version := info.get("redis_version"):
        valkey = info.get("valkey_version")
        is_recent = int(version.partition(".")[0]) >= OLDEST_REDIS
        detail = f"Valkey {valkey}." if valkey else f"Redis {version}."
        yield verdict(
            "version", is_recent, detail, f"Use Redis {OLDEST_REDIS} or later, or Valkey."
        )
    if endpoint.nodes:
        yield Finding("cluster", "ok", "The checks below are of the primary of the fleet's slot.")
    if role := info.get("role"):
        detail = f"It is a {'primary' if role == 'master' else 'replica'}."
        yield verdict("role", role == "master", detail, "Point ROUNDSMAN_REDIS_URL at the primary.")


def check_safety(
    store: Store, settings: Settings, endpoint: RedisEndpoint, info: Info
) -> Iterator[Finding]:
    yield _eviction(settings, info)
    file = list(_append_only_file(store, settings, info))
    yield from file
    yield _memory(info)
    if not any(each.status == "problem" and each.check != "appendfsync" for each in file):
        yield _replicas(store, settings, info)
    if endpoint.service:
        yield _sentinels(endpoint)
    if endpoint.tls:
        is_checked = endpoint.tls["ssl_check_hostname"]
        detail = f"The server's name is {'' if is_checked else 'not '}checked in its certificate."
        mend = "Take ssl_cert_reqs and ssl_check_hostname out of the URL, and set ssl_ca_certs."
        yield verdict("tls", is_checked, detail, mend)


def _set(setting: str) -> str:
    return f"Run `CONFIG SET {setting}`, and put the same in the server's configuration."


def _eviction(settings: Settings, info: Info) -> Finding:
    if policy := info.get("maxmemory_policy"):
        mend = _set("maxmemory-policy noeviction")
        return verdict("eviction", policy == "noeviction", f"maxmemory-policy is {policy}.", mend)
    detail = "The server does not say what maxmemory-policy is."
    if settings.assume_durable:
        return Finding("eviction", "note", detail, "Ask its operator whether it is noeviction.")
    return Finding("eviction", "problem", detail, f"Grant its user +info. {durability.ASSUME}")


def _append_only_file(store: Store, settings: Settings, info: Info) -> Iterator[Finding]:
    if durability.file_refusal(info):
        is_off = info.get("aof_enabled") == "0"
        detail = "appendonly is off." if is_off else "The server does not say if appendonly is on."
        if settings.assume_durable:
            mend = "ROUNDSMAN_ASSUME_DURABLE is set: what the server loses, the fleet may repeat."
            yield Finding("appendonly", "note", detail, mend)
        else:
            mend = f"{_set('appendonly yes') if is_off else 'Grant its user +info.'} "
            detail += " Workers, dispatchers and submits refuse it."
            yield Finding("appendonly", "problem", detail, mend + durability.ASSUME)
        return
    if durability.is_first_file(info):
        yield Finding("appendonly", "problem", durability.FIRST_FILE, "Wait for it to finish.")
    else:
        yield Finding("appendonly", "ok", "appendonly is on.")
    yield _fsync(
        finish(store.server.fsync_policy()), has_replica=bool(durability.replica_lags(info))
    )
    written = not durability.file_failure(info)
    detail = f"The last write to the append-only file {'succeeded' if written else 'failed'}."
    yield verdict("disk", written, detail, "Free space on the server's disk, and read its log.")


def _fsync(policy: str | None, *, has_replica: bool) -> Finding:
    if policy is None:
        mend = "Ask its operator whether appendfsync is always."
        return Finding("appendfsync", "note", "The server does not allow CONFIG GET.", mend)
    if policy == "always":
        return Finding("appendfsync", "ok", "appendfsync is always.")
    detail = f"appendfsync is {policy}: writes outlive a crash of Redis, but not a power cut."
    status: Status = "note" if has_replica else "problem"
    return Finding("appendfsync", status, detail, _set("appendfsync always"))


def _memory(info: Info) -> Finding:
    if "used_memory" not in info:
        detail = "The server does not say how full it is, so nothing is refused until it is full."
        return Finding("memory", "note", detail, "Grant its user +info.")
    used, limit, _ = memory_of(info)
    if not limit:
        detail = f"{used / 1e6:.1f} MB used, with no maxmemory."
        mend = "Set maxmemory, so that submits are refused before the machine runs out."
        return Finding("memory", "note", detail, mend)
    percent = 100 * used / limit
    detail = f"{percent:.0f}% of {limit / 1e6:.1f} MB used. Submits stop at {WATERMARK_PERCENT}%."
    return verdict("memory", percent <= WATERMARK_PERCENT, detail, "Raise maxmemory.")


def _replicas(store: Store, settings: Settings, info: Info) -> Finding:
    try:
        finish(store.server.confirm_a_write())
    except NotDurable as error:
        return Finding("replicas", "problem", "Submits and write tools wait.", str(error))
    if "role" not in info:
        mend = "Grant its user +info, or set ROUNDSMAN_REPLICAS to their number."
        return Finding("replicas", "note", "The server does not say if it has any.", mend)
    if not (lags := durability.replica_lags(info)):
        mend = "Add a replica if runs must outlive the server's disk."
        return Finding("replicas", "note", "There is none.", mend)
    in_step = sum(lag <= durability.MAX_LAG_S for lag in lags)
    detail = f"{in_step} of {len(lags)} in step."
    if settings.replicas is not None and settings.replicas < len(lags):
        detail += f" A write waits for {settings.replicas}, so a failover may lose it."
        return Finding("replicas", "problem", detail, "Unset ROUNDSMAN_REPLICAS, or raise it.")
    return verdict("replicas", in_step == len(lags), detail, "Fix or detach those that lag.")


def _sentinels(endpoint: RedisEndpoint) -> Finding:
    states = [_sentinels_view(endpoint, host, port) for host, port in endpoint.sentinels]
    watching = [state for state in states if state]
    known = min((state["num-other-sentinels"] + 1 for state in watching), default=0)
    detail = f"{len(watching)} of {len(states)} in the URL answer, and know of {known}."
    is_sound = len(watching) == len(states) and known >= FEWEST_SENTINELS
    mend = f"Keep {FEWEST_SENTINELS} or more watching {endpoint.service}, and name them in the URL."
    return verdict("sentinels", is_sound, detail, mend)


def _sentinels_view(endpoint: RedisEndpoint, host: str, port: int) -> Any:
    once = Retry(NoBackoff(), 0)
    try:
        with Redis(host, port, retry=once, **endpoint.sentinel_options) as sentinel:
            return sentinel.sentinel_masters().get(endpoint.service)
    except RedisError:
        return None
