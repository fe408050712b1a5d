"""Lease: become the one worker that may write a run, and catch up with its log."""

import asyncio

from roundsman.core.values import FORMAT
from roundsman.store.journal import Fenced, Journal, Replica, read_run
from roundsman.store.runs.header import RoundMessage
from roundsman_worker.round.cache import Kept
from roundsman_worker.round.context import Round, WorkerContext, retry_store
from roundsman_worker.round.heartbeat import FRESH_MS, Lease


def presume_lease(worker: WorkerContext, kept: Kept, version: int) -> Round | None:
    """A run that has just left this worker needs no asking: its first write takes the lease.

    That write is fenced out if anything has happened to the run, and no call is made before it.
    """
    (run, op, _), leases, store = kept.replica, worker.leases, worker.store
    waited_ms = store.clock.now_ms() - kept.at_ms
    if not (kept.quiet_lease and run.version == version and waited_ms < FRESH_MS):
        return None
    if worker.draining or not leases.may_presume:
        return None
    worker.replicas.take(run.id)
    lease = Lease(store.schedule.presume(kept.quiet_lease, version, op, waited_ms))
    round = _round(worker, lease, kept.replica)
    leases.held[lease.token] = lease
    return round


async def ask_for_lease(
    worker: WorkerContext, run_id: str, version: int, kept: Kept | None, *, may_presume: bool
) -> Round | None:
    """None if the message was late or doubled, or the run is not for this worker."""
    store, leases = worker.store, worker.leases
    known_version = kept.replica.run.version if kept else 1
    fresh_ms = FRESH_MS if may_presume else 0
    granted = await store.schedule.lease(run_id, version, leases.lessee, known_version, fresh_ms)
    if granted is None:
        return None
    header, lines = granted
    if header.agent not in worker.roster or header.format > FORMAT or worker.draining:
        await store.schedule.put_back(header)
        return None

    lease, known = Lease(header), worker.replicas.take(run_id)
    leases.held[lease.token] = lease
    try:
        if known_version != (known.run.version if known else 1):
            lines = []
        replica = await retry_store(lambda: read_run(store, run_id, known, lines))
        if replica.run.version != header.version:  # taken over while it was being read
            raise Fenced(run_id)
        return _round(worker, lease, replica)
    except BaseException:
        del leases.held[lease.token]
        raise


def _round(worker: WorkerContext, lease: Lease, replica: Replica) -> Round:
    taker = worker.leases.lessee if lease.header.is_presumed else None
    journal = Journal(worker.store, replica, lease.token, taker)
    return Round(worker, worker.roster[lease.header.agent], lease, journal)


async def pass_on(round: Round) -> None:
    """Give up the lease, and have the run's next round sent at once if it may keep its slot."""
    worker, run, lease = round.worker, round.run, round.lease
    home, arrival = round.served.agent.queue, asyncio.Event()
    at_home = lease.header.queue == home
    worker.replicas.on_their_way[run.id] = arrival
    try:
        must_send = await round.release("sent" if at_home else "queued", queue=home)
        is_quiet = at_home and not (
            lease.cancelled_by or lease.has_mail or lease.header.shares_money
        )
        quiet_lease = lease.header if is_quiet and run.needs_turn else None
        worker.replicas.keep(Kept(round.journal.replica, round.now_ms, quiet_lease))
    finally:
        worker.replicas.on_their_way.pop(run.id, None)
        arrival.set()
    if must_send:
        worker.send(RoundMessage(run.id, run.version, home))
