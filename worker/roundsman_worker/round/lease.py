"""Lease: become the one worker that may write a run, and catch up with its log."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from roundsman.core.values import FORMAT
from roundsman.runtime import sentry
from roundsman.runtime.log_records import mask_run_with
from roundsman.store.header import RunHeader
from roundsman.store.runs import LogItem
from roundsman.store.runs.journal import Fenced, read_run
from roundsman_worker.round.cache import CachedRun
from roundsman_worker.round.context import Round, WorkerContext, retry_store
from roundsman_worker.round.heartbeat import Lease
from roundsman_worker.round.spans import round_span


class NotLeased(Exception):
    """The round's message was late or doubled, or the run is not for this worker."""


@asynccontextmanager
async def lease(worker: WorkerContext, run_id: str, version: int) -> AsyncIterator[Round]:
    """Hold the lease for one round. Meanwhile the worker's heartbeat renews it."""
    leases, known_version = worker.leases, worker.cache.version_of(run_id)
    leased = await worker.store.schedule.lease(
        run_id, version, leases.worker, leases.lease_ms, known_version
    )
    if (header := leased.header) is None:
        raise NotLeased
    if header.agent not in worker.agents or header.format > FORMAT or worker.draining:
        await worker.store.schedule.put_back(header)
        raise NotLeased

    held, round = Lease(header), None
    leases.add(held)
    try:
        round = Round(worker, held, await _catch_up(worker, header, leased.records))
        _observe(round)
        with round_span(round.run):
            yield round
    finally:
        leases.remove(held)
        worker.quarantine.leave(held.token)
        if round and round.unrecorded:
            round.keep_late_result(round.unrecorded)
        if round and round.loop:
            round.loop.close()
        for permit in round.permits.values() if round else ():
            worker.release(permit)
    if worker.snapshots:
        await worker.snapshots.after_round(round.run)


def _observe(round: Round) -> None:
    """Tell the log and Sentry what they could not know before the run was read."""
    mask_run_with(lambda: round.scrubber)
    sentry.tag(agent=round.run.job.agent, tenant=round.run.job.tenant)


async def _catch_up(
    worker: WorkerContext, header: RunHeader, records: Sequence[LogItem]
) -> CachedRun:
    cached = worker.cache.take(header.id)
    known = cached.loaded if cached else None
    loaded = await retry_store(lambda: read_run(worker.store, header.id, known, records))
    if loaded.run.version != header.version:  # it was taken over while it was being read
        raise Fenced(header.id)
    if cached and loaded.run is cached.loaded.run:
        return replace(cached, loaded=loaded)
    return CachedRun(loaded)
