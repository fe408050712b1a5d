"""Checks what the promises rest on, and says how to mend whatever is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from roundsman.broker import Broker
from roundsman.core.errors import SetupError
from roundsman.queue import broker_url
from roundsman.settings import Settings
from roundsman.store.connection import finish
from roundsman.store.endpoint import Endpoint, address
from roundsman.store.fleet import OLDEST_REDIS
from roundsman.store.formats import NewerFormat
from roundsman.store.replies import Census
from roundsman.store.store import Store
from roundsman_kit.apps import load_agents
from roundsman_kit.embedded.store import using_store
from roundsman_kit.mistakes import MISTAKES, explain

Status = Literal["ok", "note", "problem"]
Info = Mapping[str, str]

WATERMARK_PERCENT = 80  # as in submit.lua
MAX_REPLICA_LAG_S = 5
FEWEST_SENTINELS = 3


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    """A note is a choice to be aware of, or something that could not be checked."""
    detail: str
    mend: str | None = None


def examine(settings: Settings, app: str | None = None) -> list[Finding]:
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
                finish(store.close())
    except (*MISTAKES, RedisError) as error:
        mend = (
            "Check ROUNDSMAN_REDIS_URL, and that the server is up and lets this user run scripts."
        )
        findings.append(Finding("store", "problem", explain(error), mend))
    return findings


def _verdict(check: str, is_sound: object, detail: str, mend: str) -> Finding:
    return Finding(check, "ok", detail) if is_sound else Finding(check, "problem", detail, mend)


def _set(setting: str) -> str:
    return f"Run `CONFIG SET {setting}`, and put the same in the server's configuration."


def _load(app: str) -> tuple[list[str], list[Finding]]:
    from roundsman_worker.roster import Served  # slow to import

    mend = "A worker with this code and environment would not start: mend what is named here."
    try:
        agents = load_agents(app)
    except SetupError as error:
        return [], [Finding("app", "problem", explain(error), mend)]
    findings = []
    for agent in agents:
        try:
            model = Served(agent).manifest.versions.model
            findings.append(Finding(f"load {agent.name}", "ok", f"It loads, with model {model}."))
        except SetupError as error:
            findings.append(Finding(f"load {agent.name}", "problem", explain(error), mend))
    return [agent.name for agent in agents], findings


def _examine_store(store: Store, settings: Settings, agents: Sequence[str]) -> Iterator[Finding]:
    info = finish(store.link.info())
    yield Finding("store", "ok", f"It answers at {address(settings.store_url)}.")
    essentials = list(_kind_of_server(info))
    yield from essentials
    yield from _durability(info, _fsync_policy(store))
    yield _memory(info)
    yield _replicas(info)
    endpoint = Endpoint.parse(settings.store_url)
    if endpoint.service:
        yield from _failover(endpoint, info)
    if endpoint.tls:
        is_checked = endpoint.tls["ssl_check_hostname"]
        detail = f"The server's name is {'' if is_checked else 'not '}checked in its certificate."
        mend = "Take ssl_cert_reqs and ssl_check_hostname out of the URL, and set ssl_ca_certs."
        yield _verdict("tls", is_checked, detail, mend)
    yield _broker(settings)
    if all(finding.status == "ok" for finding in essentials):  # or else no script can run
        census = finish(store.fleet.census())
        yield from _processes(census, settings.prefix)
        yield from (_agent(store, census, name) for name in sorted({*census.agents, *agents}))
        yield from _work(census)


def _kind_of_server(info: Info) -> Iterator[Finding]:
    version = info.get("redis_version", str(OLDEST_REDIS))
    name = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
    is_recent = int(version.partition(".")[0]) >= OLDEST_REDIS
    yield _verdict(
        "version", is_recent, f"{name}.", f"Use Redis {OLDEST_REDIS} or later, or Valkey."
    )
    is_cluster = info.get("cluster_enabled") == "1"
    detail = f"Cluster mode is {'on' if is_cluster else 'off'}."
    mend = "Use a server with cluster-enabled no: one script writes keys of many slots."
    yield _verdict("cluster", not is_cluster, detail, mend)
    is_replica = info.get("role") == "slave"
    detail = f"It is a {'replica' if is_replica else 'primary'}."
    yield _verdict("role", not is_replica, detail, "Point ROUNDSMAN_REDIS_URL at the primary.")


def _fsync_policy(store: Store) -> str | None:
    try:
        reply = finish(store.link.connection.call("CONFIG", "GET", "appendfsync"))
    except (SetupError, ResponseError):  # hosted servers deny CONFIG, or remove it
        return None
    return reply[1] if reply else None


def _durability(info: Info, fsync: str | None) -> Iterator[Finding]:
    policy = info.get("maxmemory_policy", "noeviction")
    mend = _set("maxmemory-policy noeviction")
    yield _verdict("eviction", policy == "noeviction", f"maxmemory-policy is {policy}.", mend)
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
        yield _verdict("appendfsync", not risk, detail, _set("appendfsync always"))
    written = info.get("aof_last_write_status", "ok") == "ok"
    detail = f"The last write to the append-only file {'succeeded' if written else 'failed'}."
    yield _verdict("disk", written, detail, "Free space on the server's disk, and read its log.")


def _memory(info: Info) -> Finding:
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    if not (limit := int(info.get("maxmemory", 0))):
        detail = f"{used / 1e6:.1f} MB used, with no maxmemory."
        mend = "Set maxmemory, so that submits are refused before the machine runs out."
        return Finding("memory", "note", detail, mend)
    percent = 100 * used / limit
    detail = f"{percent:.0f}% of {limit / 1e6:.1f} MB used. Submits stop at {WATERMARK_PERCENT}%."
    return _verdict("memory", percent <= WATERMARK_PERCENT, detail, "Raise maxmemory.")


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
    return _verdict("replicas", in_step == len(lines), f"{in_step} of {len(lines)} in step.", mend)


def _failover(endpoint: Endpoint, info: Info) -> Iterator[Finding]:
    states = [_sentinels_view(endpoint, host, port) for host, port in endpoint.sentinels]
    watching = [state for state in states if state]
    known = min((state["num-other-sentinels"] + 1 for state in watching), default=0)
    detail = f"{len(watching)} of {len(states)} in the URL answer, and know of {known}."
    is_sound = len(watching) == len(states) and known >= FEWEST_SENTINELS
    mend = f"Keep {FEWEST_SENTINELS} or more watching {endpoint.service}, and name them in the URL."
    yield _verdict("sentinels", is_sound, detail, mend)

    is_guarded = "min_slaves_good_slaves" in info  # shown only while the setting is in force
    detail = "A primary with no replica refuses writes."
    if not is_guarded:
        detail = "A primary that is cut off takes writes, which a failover then loses."
    mend = f"{_set('min-replicas-to-write 1')} Do so on each replica too."
    yield _verdict("failover", is_guarded, detail, mend)


def _sentinels_view(endpoint: Endpoint, host: str, port: int) -> Any:
    once = Retry(NoBackoff(), 0)
    try:
        with Redis(host, port, retry=once, **endpoint.sentinel_options) as sentinel:
            return sentinel.sentinel_masters().get(endpoint.service)
    except RedisError:
        return None


def _broker(settings: Settings) -> Finding:
    try:
        with Broker.at(broker_url(settings)).connection() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # each transport has errors of its own
        mend = "Check ROUNDSMAN_BROKER_URL, and that the broker is up."
        return Finding("broker", "problem", f"Cannot use it: {explain(error)}", mend)
    where = address(settings.broker_url or settings.store_url)
    return Finding("broker", "ok", f"It answers at {where}.")


def _processes(census: Census, prefix: str) -> Iterator[Finding]:
    same_fleet = f"with this Redis URL and the prefix {prefix}, or `roundsman up APP`."
    detail = "One is live." if census.has_dispatcher else "None is live, so no run starts."
    mend = f"Start `roundsman dispatcher` {same_fleet}"
    yield _verdict("dispatcher", census.has_dispatcher, detail, mend)

    idle = [beat.worker for beat in census.workers if not beat.slots]
    consuming = len(census.workers) - len(idle)
    detail = f"{len(census.workers)} live, {consuming} consuming."
    yield _verdict("workers", consuming, detail, f"Start `roundsman worker APP` {same_fleet}")
    for worker in idle:
        mend = "Unless it is draining, its log says whether the broker or a tool holds it up."
        yield Finding(f"worker {worker}", "problem", "It is live, but takes no rounds.", mend)


def _agent(store: Store, census: Census, name: str) -> Finding:
    check = f"agent {name}"
    try:
        manifest = finish(store.fleet.manifest(name))
    except NewerFormat as error:
        return Finding(check, "problem", explain(error), "Use the release that its workers run.")
    if manifest is None:
        detail = "No worker has registered it, so its jobs are refused."
        return Finding(check, "problem", detail, "Start `roundsman worker APP`.")
    queue = manifest.queue
    serving = sum(name in w.agents and queue in w.queues and w.slots > 0 for w in census.workers)
    retire = f"HDEL {store.link.key('manifests')} {name}"
    mend = (
        f"Start `roundsman worker APP --queues {queue}`. If the agent is retired, run `{retire}`."
    )
    return _verdict(check, serving, f"Workers that serve it on queue {queue}: {serving}.", mend)


def _work(census: Census) -> Iterator[Finding]:
    for queue, queued, slots, busy in census.queues:
        detail = f"{queued} queued, {busy} of {slots} slots busy."
        mend = f"Start `roundsman worker APP --queues {queue}`."
        yield _verdict(f"queue {queue}", slots or not queued, detail, mend)
    for sink in census.sinks:
        if sink.failing_since_ms is not None:
            detail = f"{sink.waiting} waiting. {explain(sink.error or '')}"
            mend = "Mend the receiver. Its packets are kept, and sent again."
            yield Finding(f"on_end {sink.label}", "problem", detail, mend)
    opened = [model for model, is_open in census.breakers.items() if is_open]
    detail = f"Open for {', '.join(opened)}." if opened else "None is open."
    mend = "Check the provider, or give the agent a fallback. A call that succeeds closes it."
    yield _verdict("breakers", not opened, detail, mend)
