"""The checks behind `roundsman doctor`: the app, the Redis server, the broker and the fleet."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from roundsman.client.schedules import PROBLEMS
from roundsman.core.errors import SetupError
from roundsman.core.rules.capacity import WATERMARK_PERCENT
from roundsman.runtime.extras import MissingExtra, require
from roundsman.runtime.settings import Settings
from roundsman.store.fleet import FleetStats
from roundsman.store.formats import NewerFormat
from roundsman.store.redis import durability
from roundsman.store.redis.connection import run_blocking
from roundsman.store.redis.durability import Info, NotDurable
from roundsman.store.redis.endpoint import RedisEndpoint, address
from roundsman.store.redis.server import OLDEST_REDIS, memory_of
from roundsman.store.store import Store
from roundsman_kit.apps import load_agents
from roundsman_kit.embedded.store import using_store
from roundsman_kit.errors import USER_ERRORS, explain

FEWEST_SENTINELS = 3

Status = Literal["ok", "note", "problem"]


@dataclass(frozen=True)
class Finding:
    """The result of one check, and how to fix it if it failed."""

    check: str
    status: Status
    """A note is a choice to be aware of, or something that could not be checked."""
    detail: str
    fix: str | None = None


def passed_if(check: str, is_ok: object, detail: str, fix: str) -> Finding:
    return Finding(check, "ok", detail) if is_ok else Finding(check, "problem", detail, fix)


def examine(settings: Settings, app: str | None = None) -> list[Finding]:
    """Run every check. With an `app`, also check that its agents load."""
    findings: list[Finding] = []
    agents: list[str] = []
    if app is not None:
        agents, findings = _load(app)
    try:
        with using_store(settings):
            store = Store.open(settings, blocking=True)
            try:
                for finding in _examine_store(store, settings, agents):
                    findings.append(finding)  # one by one, to keep them if the store then fails
            finally:
                run_blocking(store.close())
    except (*USER_ERRORS, RedisError) as error:
        fix = "Check ROUNDSMAN_REDIS_URL, and that the server is up and lets this user run scripts."
        findings.append(Finding("store", "problem", explain(error), fix))
    if settings.has_sign_on:
        findings.append(check_sign_on(settings))
    return findings


def _load(app: str) -> tuple[list[str], list[Finding]]:
    """The names of the app's agents, and a finding for each on whether it loads."""
    require("worker", "Checking an APP")
    from roundsman_worker.agents import LoadedAgent

    fix = "A worker with this code and environment would not start: fix what is named here."
    try:
        agents = load_agents(app)
    except SetupError as error:
        return [], [Finding("app", "problem", explain(error), fix)]
    findings = []
    for agent in agents:
        try:
            model = LoadedAgent(agent).manifest.versions.model
            findings.append(Finding(f"load {agent.name}", "ok", f"It loads, with model {model}."))
        except SetupError as error:
            findings.append(Finding(f"load {agent.name}", "problem", explain(error), fix))
    return [agent.name for agent in agents], findings


def _examine_store(store: Store, settings: Settings, agents: Sequence[str]) -> Iterator[Finding]:
    info = run_blocking(store.server.info())
    yield Finding("store", "ok", f"It answers at {address(settings.store_url)}.")
    endpoint = RedisEndpoint.parse(settings.store_url)
    essentials = list(check_kind(endpoint, info))
    yield from essentials
    is_usable = all(finding.status == "ok" for finding in essentials)
    if is_usable:
        yield from check_safety(store, settings, endpoint, info)
    yield check_broker(settings)
    if is_usable:
        yield from check_fleet(store, settings.prefix, agents)


def check_kind(endpoint: RedisEndpoint, info: Info) -> Iterator[Finding]:
    """Check the server's version and role. If one of these fails, no script can run."""
    if version := info.get("redis_version"):
        valkey = info.get("valkey_version")
        is_recent = int(version.partition(".")[0]) >= OLDEST_REDIS
        detail = f"Valkey {valkey}." if valkey else f"Redis {version}."
        yield passed_if(
            "version", is_recent, detail, f"Use Redis {OLDEST_REDIS} or later, or Valkey."
        )
    if endpoint.nodes:
        yield Finding("cluster", "ok", "The checks below are of the primary of the fleet's slot.")
    if role := info.get("role"):
        detail = f"It is a {'primary' if role == 'master' else 'replica'}."
        yield passed_if(
            "role", role == "master", detail, "Point ROUNDSMAN_REDIS_URL at the primary."
        )


def check_safety(
    store: Store, settings: Settings, endpoint: RedisEndpoint, info: Info
) -> Iterator[Finding]:
    """Check that the server will not lose data: eviction, persistence, memory and replicas."""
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
        fix = "Take ssl_cert_reqs and ssl_check_hostname out of the URL, and set ssl_ca_certs."
        yield passed_if("tls", is_checked, detail, fix)


def _config_set(setting: str) -> str:
    return f"Run `CONFIG SET {setting}`, and put the same in the server's configuration."


def _eviction(settings: Settings, info: Info) -> Finding:
    if policy := info.get("maxmemory_policy"):
        fix = _config_set("maxmemory-policy noeviction")
        return passed_if("eviction", policy == "noeviction", f"maxmemory-policy is {policy}.", fix)
    detail = "The server does not say what maxmemory-policy is."
    if settings.assume_durable:
        return Finding("eviction", "note", detail, "Ask its operator whether it is noeviction.")
    return Finding("eviction", "problem", detail, f"Grant its user +info. {durability.ASSUME}")


def _append_only_file(store: Store, settings: Settings, info: Info) -> Iterator[Finding]:
    if durability.file_refusal(info):
        is_off = info.get("aof_enabled") == "0"
        detail = "appendonly is off." if is_off else "The server does not say if appendonly is on."
        if settings.assume_durable:
            fix = "ROUNDSMAN_ASSUME_DURABLE is set: what the server loses, the fleet may repeat."
            yield Finding("appendonly", "note", detail, fix)
        else:
            fix = f"{_config_set('appendonly yes') if is_off else 'Grant its user +info.'} "
            detail += " Workers, dispatchers and submits refuse it."
            yield Finding("appendonly", "problem", detail, fix + durability.ASSUME)
        return
    if durability.is_first_file(info):
        yield Finding("appendonly", "problem", durability.FIRST_FILE, "Wait for it to finish.")
    else:
        yield Finding("appendonly", "ok", "appendonly is on.")
    yield _fsync(
        run_blocking(store.server.fsync_policy()), has_replica=bool(durability.replica_lags(info))
    )
    written = not durability.file_failure(info)
    detail = f"The last write to the append-only file {'succeeded' if written else 'failed'}."
    yield passed_if("disk", written, detail, "Free space on the server's disk, and read its log.")
    if durability.has_loaded_file(info) and not durability.is_rewriting(info):
        detail = "Redis has not rewritten its append-only file since it started, so it may be torn."
        yield Finding("rewrite", "problem", detail, "Grant its user +bgrewriteaof.")


def _fsync(policy: str | None, *, has_replica: bool) -> Finding:
    if policy is None:
        fix = "Ask its operator whether appendfsync is always."
        return Finding("appendfsync", "note", "The server does not allow CONFIG GET.", fix)
    if policy == "always":
        return Finding("appendfsync", "ok", "appendfsync is always.")
    detail = f"appendfsync is {policy}: writes outlive a crash of Redis, but not a power cut."
    status: Status = "note" if has_replica else "problem"
    return Finding("appendfsync", status, detail, _config_set("appendfsync always"))


def _memory(info: Info) -> Finding:
    if "used_memory" not in info:
        detail = "The server does not say how full it is, so nothing is refused until it is full."
        return Finding("memory", "note", detail, "Grant its user +info.")
    used, limit, _ = memory_of(info)
    if not limit:
        detail = f"{used / 1e6:.1f} MB used, with no maxmemory."
        fix = "Set maxmemory, so that submits are refused before the machine runs out."
        return Finding("memory", "note", detail, fix)
    percent = 100 * used / limit
    detail = f"{percent:.0f}% of {limit / 1e6:.1f} MB used. Submits stop at {WATERMARK_PERCENT}%."
    return passed_if("memory", percent <= WATERMARK_PERCENT, detail, "Raise maxmemory.")


def _replicas(store: Store, settings: Settings, info: Info) -> Finding:
    try:
        run_blocking(store.server.confirm_a_write())
    except NotDurable as error:
        return Finding("replicas", "problem", "Submits and write tools wait.", str(error))
    if "role" not in info:
        fix = "Grant its user +info, or set ROUNDSMAN_REPLICAS to their number."
        return Finding("replicas", "note", "The server does not say if it has any.", fix)
    if not (lags := durability.replica_lags(info)):
        fix = "Add a replica if runs must outlive the server's disk."
        return Finding("replicas", "note", "There is none.", fix)
    in_step = sum(lag <= durability.MAX_LAG_S for lag in lags)
    detail = f"{in_step} of {len(lags)} in step."
    if settings.replicas is not None and settings.replicas < len(lags):
        detail += f" A write waits for {settings.replicas}, so a failover may lose it."
        return Finding("replicas", "problem", detail, "Unset ROUNDSMAN_REPLICAS, or raise it.")
    return passed_if("replicas", in_step == len(lags), detail, "Fix or detach those that lag.")


def _sentinels(endpoint: RedisEndpoint) -> Finding:
    states = [_sentinels_view(endpoint, host, port) for host, port in endpoint.sentinels]
    watching = [state for state in states if state]
    known = min((state["num-other-sentinels"] + 1 for state in watching), default=0)
    detail = f"{len(watching)} of {len(states)} in the URL answer, and know of {known}."
    is_ok = len(watching) == len(states) and known >= FEWEST_SENTINELS
    fix = f"Keep {FEWEST_SENTINELS} or more watching {endpoint.service}, and name them in the URL."
    return passed_if("sentinels", is_ok, detail, fix)


def _sentinels_view(endpoint: RedisEndpoint, host: str, port: int) -> Any:
    """What one Sentinel knows of the primary, or None if it does not answer."""
    once = Retry(NoBackoff(), 0)
    try:
        with Redis(host, port, retry=once, **endpoint.sentinel_options) as sentinel:
            return sentinel.sentinel_masters().get(endpoint.service)
    except RedisError:
        return None


def check_broker(settings: Settings) -> Finding:
    try:
        require("broker", "Checking it")
    except MissingExtra as error:  # a client never uses the broker
        return Finding("broker", "note", str(error))
    from roundsman.runtime.broker import Broker
    from roundsman.runtime.messages import broker_url

    try:
        with Broker.at(broker_url(settings)).connection() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # each transport has errors of its own
        fix = "Check ROUNDSMAN_BROKER_URL, and that the broker is up."
        return Finding("broker", "problem", f"Cannot use it: {explain(error)}", fix)
    where = address(settings.broker_url or settings.store_url)
    return Finding("broker", "ok", f"It answers at {where}.")


def check_sign_on(settings: Settings) -> Finding:
    try:
        require("dispatcher", "Checking it")
    except MissingExtra as error:
        return Finding("sign-on", "note", str(error))
    from roundsman_dispatcher.sign_on.provider import Provider, ProviderError

    try:
        asyncio.run((provider := Provider(settings)).check())
    except (SetupError, ProviderError) as error:
        fix = "Until this is fixed, only tokens can sign in to the console."
        if isinstance(error, SetupError):
            fix = "A dispatcher with these settings would not start."
        return Finding("sign-on", "problem", explain(error), fix)
    detail = f"{provider.issuer} answers. It must allow the redirect URI {provider.callback}."
    return Finding("sign-on", "ok", detail)


def check_fleet(store: Store, prefix: str, agents: Sequence[str]) -> Iterator[Finding]:
    """Check the dispatchers, workers, agents, queues, sinks, breakers and schedules."""
    stats = run_blocking(store.fleet.stats())
    yield from _processes(stats, prefix)
    yield from run_blocking(
        store.each(partial(_agent, store, stats), sorted({*stats.agents, *agents}))
    )
    yield from _work(stats)
    yield from _schedules(store)


def _processes(stats: FleetStats, prefix: str) -> Iterator[Finding]:
    same_fleet = f"with this Redis URL and the prefix {prefix}, or `roundsman up APP`."
    detail = "One is live." if stats.has_dispatcher else "None is live, so no run starts."
    fix = f"Start `roundsman dispatcher` {same_fleet}"
    yield passed_if("dispatcher", stats.has_dispatcher, detail, fix)

    idle = [beat.worker for beat in stats.workers if not beat.slots]
    consuming = len(stats.workers) - len(idle)
    detail = f"{len(stats.workers)} live, {consuming} consuming."
    yield passed_if("workers", consuming, detail, f"Start `roundsman worker APP` {same_fleet}")
    for worker in idle:
        fix = "Unless it is draining, its log says whether the broker or a tool holds it up."
        yield Finding(f"worker {worker}", "problem", "It is live, but takes no rounds.", fix)


async def _agent(store: Store, stats: FleetStats, name: str) -> Finding:
    check = f"agent {name}"
    try:
        manifest = await store.fleet.manifest(name)
    except NewerFormat as error:
        return Finding(check, "problem", explain(error), "Use the release that its workers run.")
    if manifest is None:
        detail = "No worker has registered it, so its jobs are refused."
        return Finding(check, "problem", detail, "Start `roundsman worker APP`.")
    queue = manifest.queue
    serving = sum(name in w.agents and queue in w.queues and w.slots > 0 for w in stats.workers)
    retire = store.fleet.command_to_retire(name)
    fix = f"Start `roundsman worker APP --queues {queue}`. If the agent is retired, run `{retire}`."
    return passed_if(check, serving, f"Workers that serve it on queue {queue}: {serving}.", fix)


def _work(stats: FleetStats) -> Iterator[Finding]:
    for queue, queued, slots, busy in stats.queues:
        detail = f"{queued} queued, {busy} of {slots} slots busy."
        fix = f"Start `roundsman worker APP --queues {queue}`."
        yield passed_if(f"queue {queue}", slots or not queued, detail, fix)
    for sink in stats.sinks:
        if sink.failing_since_ms is not None:
            detail = f"{sink.waiting} waiting. {explain(sink.error or '')}"
            fix = "Fix the receiver. Its packets are kept, and sent again."
            yield Finding(f"on_end {sink.label}", "problem", detail, fix)
    opened = [model for model, is_open in stats.breakers.items() if is_open]
    detail = f"Open for {', '.join(opened)}." if opened else "None is open."
    fix = "Check the provider, or give the agent a fallback. A call that succeeds closes it."
    yield passed_if("breakers", not opened, detail, fix)


def _schedules(store: Store) -> Iterator[Finding]:
    for schedule in run_blocking(store.cron.all()):
        if schedule.problem and not schedule.paused_by:
            fix = f"Fix that, and it catches up. Or run `roundsman schedule pause {schedule.id}`."
            yield Finding(f"schedule {schedule.id}", "problem", PROBLEMS[schedule.problem], fix)
