"""Checks what stands on the store: the broker, the processes, their agents and their work."""

from collections.abc import Iterator, Sequence

from roundsman.runtime.broker import Broker
from roundsman.runtime.messages import broker_url
from roundsman.runtime.settings import Settings
from roundsman.store.fleet import FleetStats
from roundsman.store.formats import NewerFormat
from roundsman.store.redis.connection import finish
from roundsman.store.redis.endpoint import address
from roundsman.store.store import Store
from roundsman_kit.doctor.findings import Finding, verdict
from roundsman_kit.mistakes import explain


def check_broker(settings: Settings) -> Finding:
    try:
        with Broker.at(broker_url(settings)).connection() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # each transport has errors of its own
        mend = "Check ROUNDSMAN_BROKER_URL, and that the broker is up."
        return Finding("broker", "problem", f"Cannot use it: {explain(error)}", mend)
    where = address(settings.broker_url or settings.store_url)
    return Finding("broker", "ok", f"It answers at {where}.")


def check_fleet(store: Store, prefix: str, agents: Sequence[str]) -> Iterator[Finding]:
    stats = finish(store.fleet.stats())
    yield from _processes(stats, prefix)
    yield from (_agent(store, stats, name) for name in sorted({*stats.agents, *agents}))
    yield from _work(stats)


def _processes(stats: FleetStats, prefix: str) -> Iterator[Finding]:
    same_fleet = f"with this Redis URL and the prefix {prefix}, or `roundsman up APP`."
    detail = "One is live." if stats.has_dispatcher else "None is live, so no run starts."
    mend = f"Start `roundsman dispatcher` {same_fleet}"
    yield verdict("dispatcher", stats.has_dispatcher, detail, mend)

    idle = [beat.worker for beat in stats.workers if not beat.slots]
    consuming = len(stats.workers) - len(idle)
    detail = f"{len(stats.workers)} live, {consuming} consuming."
    yield verdict("workers", consuming, detail, f"Start `roundsman worker APP` {same_fleet}")
    for worker in idle:
        mend = "Unless it is draining, its log says whether the broker or a tool holds it up."
        yield Finding(f"worker {worker}", "problem", "It is live, but takes no rounds.", mend)


def _agent(store: Store, stats: FleetStats, name: str) -> Finding:
    check = f"agent {name}"
    try:
        manifest = finish(store.fleet.manifest(name))
    except NewerFormat as error:
        return Finding(check, "problem", explain(error), "Use the release that its workers run.")
    if manifest is None:
        detail = "No worker has registered it, so its jobs are refused."
        return Finding(check, "problem", detail, "Start `roundsman worker APP`.")
    queue = manifest.queue
    serving = sum(name in w.agents and queue in w.queues and w.slots > 0 for w in stats.workers)
    retire = store.fleet.command_to_retire(name)
    mend = (
        f"Start `roundsman worker APP --queues {queue}`. If the agent is retired, run `{retire}`."
    )
    return verdict(check, serving, f"Workers that serve it on queue {queue}: {serving}.", mend)


def _work(stats: FleetStats) -> Iterator[Finding]:
    for queue, queued, slots, busy in stats.queues:
        detail = f"{queued} queued, {busy} of {slots} slots busy."
        mend = f"Start `roundsman worker APP --queues {queue}`."
        yield verdict(f"queue {queue}", slots or not queued, detail, mend)
    for sink in stats.sinks:
        if sink.failing_since_ms is not None:
            detail = f"{sink.waiting} waiting. {explain(sink.error or '')}"
            mend = "Mend the receiver. Its packets are kept, and sent again."
            yield Finding(f"on_end {sink.label}", "problem", detail, mend)
    opened = [model for model, is_open in stats.breakers.items() if is_open]
    detail = f"Open for {', '.join(opened)}." if opened else "None is open."
    mend = "Check the provider, or give the agent a fallback. A call that succeeds closes it."
    yield verdict("breakers", not opened, detail, mend)
