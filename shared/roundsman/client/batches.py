"""The client's methods for batches, and the async handle of one batch."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from roundsman.client.batch_handoffs import check_raised, checked_cap
from roundsman.client.batch_submit import CheckedJobs, upload
from roundsman.client.handle import ANONYMOUS
from roundsman.client.handoffs import BulkResult, HandoffClient, summaries
from roundsman.client.jobs import checked_key
from roundsman.client.outages import through_outages
from roundsman.core.errors import Rejected
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.manifest import Manifest
from roundsman.core.money import cap_in_micros
from roundsman.core.rules.handoffs import checked_name
from roundsman.core.tenants import DEFAULT_TENANT, checked_tenant
from roundsman.core.values import Data, Json
from roundsman.core.views.packet import Packet
from roundsman.store.batches import MAX_JOBS, BatchProgress, NewBatch, run_id_in
from roundsman.store.lists import every_item
from roundsman.store.runs import PAGE
from roundsman.store.store import Store

POLL_S = 0.1
MAX_STOPPING_S = 30
"""How long `resume` waits for the handoff of a batch that is just stopping."""


class BatchJob(Data):
    """One job of a batch, and what has become of it."""

    index: int
    """Its position among the jobs that were submitted, from 0."""
    run_id: str
    packet: Packet | None
    """None until it has ended, and once it has been erased."""


class AsyncBatchHandle:
    """One batch: follow it, give it more money, or stop it."""

    def __init__(self, store: Store, id: str, client: HandoffClient) -> None:
        self.id = id
        self._store = store
        self._client = client

    def __repr__(self) -> str:
        return f"<batch {self.id}>"

    async def progress(self) -> BatchProgress:
        return await self._store.batches.progress(self.id)

    async def wait(self, timeout: float | None = None) -> BatchProgress:
        """Wait until no run can go on unaided: all have ended, or the batch is out of money."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not (progress := await through_outages(self._store, self.progress, deadline)).at_rest:
            if time.monotonic() >= deadline:
                left = f"{progress.live:,} of its {progress.total:,} jobs"
                raise TimeoutError(f"{self.id} still has {left} to do after {timeout:g} s.")
            await self._store.pause(POLL_S)
        return progress

    async def jobs(self, *, start: int = 0, limit: int = MAX_JOBS) -> list[BatchJob]:
        """The jobs from index `start` on, in the order in which they were given."""
        runs, found = self._store.runs, []
        indexes = range((await self.progress()).total)[max(0, start) :][: max(0, limit)]
        for first in range(0, len(indexes), PAGE):
            ids = {index: run_id_in(self.id, index) for index in indexes[first : first + PAGE]}
            headers = await runs.headers(list(ids.values()))
            packets = await runs.packets([h.packet_id for h in headers if h.packet_id])
            ended = {p.run_id: p for p in packets if p.final or p.limit_hit not in BATCH_LIMITS}
            found += [BatchJob(index=i, run_id=id, packet=ended.get(id)) for i, id in ids.items()]
        return found

    async def packets(self) -> list[Packet]:
        """The ending of each job that has ended, in the order in which the jobs were given."""
        return [job.packet for job in await self.jobs() if job.packet]

    async def cancel(self, *, by: str = ANONYMOUS) -> bool:
        """Ask every run to stop, those that wait for a person too. False if all were over."""
        return await self._store.batches.cancel(self.id, checked_name(by))

    async def resume(
        self, *, max_cost_usd: float | None = None, by: str = ANONYMOUS
    ) -> BatchProgress:
        """Raise the batch's cap to a new total, and resolve its handoff if it has stopped."""
        limits = {} if max_cost_usd is None else {"max_cost_usd": checked_cap(max_cost_usd)}
        for _ in range(round(MAX_STOPPING_S / POLL_S)):
            progress = await self.progress()
            if progress.packet_id:
                await self._client.resolve(progress.packet_id, "resume", by=by, limits=limits)
                return await self.progress()
            cap_usd = limits.get("max_cost_usd", progress.max_cost_usd)
            if cap_usd < progress.max_cost_usd:
                check_raised(progress, cap_usd)
            if await self._store.batches.raise_cap(self.id, cap_in_micros(cap_usd)):
                return await self.progress()
            await self._store.pause(POLL_S)
        raise Rejected("conflict", f"{self.id} is stopping: try again once it has its handoff.")

    async def retry_failed(
        self, *, limits: Mapping[str, Json] | None = None, by: str = ANONYMOUS
    ) -> BulkResult:
        """Resume each run whose handoff offers that, from its checkpoint and under the same cap.

        `limits` are new totals for each of them.
        """
        progress = await self.progress()
        filters: dict[str, Any] = {"agent": progress.agent, "tenant": progress.tenant}
        own = {run_id_in(self.id, index) for index in range(progress.total)}
        listed = await summaries(self._store, **filters)
        stopped = progress.packet_id, (await self.progress()).packet_id
        ids = [each.id for each in listed if each.run_id in own and each.id not in stopped]
        return await self._client.resolve_all("resume", by=by, ids=ids, limits=limits, **filters)


class BatchClient(HandoffClient):
    @abstractmethod
    async def _manifest(self, agent: str) -> Manifest: ...

    async def submit_batch(
        self,
        agent: str,
        jobs: Iterable[Mapping[str, Any]],
        *,
        max_cost_usd: float,
        tenant: str | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncBatchHandle:
        """Store many jobs under one cap. Each has a `prompt`, and any options of `submit`.

        None starts until all are checked and stored. The same key, jobs and cap, from the same
        tenant, give the same batch.
        """
        store, cap_usd, key = self._store, checked_cap(max_cost_usd), checked_key(idempotency_key)
        tenant = checked_tenant(DEFAULT_TENANT if tenant is None else tenant)
        manifest = await self._manifest(agent)
        checked = await store.offload(
            partial(CheckedJobs.of, jobs, manifest, tenant, self._scrubber)
        )
        new = NewBatch(
            id=store.batches.new_id(),
            agent=manifest.name,
            tenant=tenant,
            queue=manifest.queue,
            total=len(checked.jobs),
            cap_micros=cap_in_micros(cap_usd),
            idempotency_key=key,
            jobs_digest=checked.digest,
            size_bytes=checked.size_bytes,
        )
        return self.batch(await upload(store, new, checked.jobs))

    def batch(self, id: str) -> AsyncBatchHandle:
        return AsyncBatchHandle(self._store, id, self)

    async def batches(self, *, tenant: str | None = None, limit: int = 50) -> list[BatchProgress]:
        """Newest first."""
        found: list[BatchProgress] = []
        async for progress in every_item(partial(self._store.batches.page, tenant=tenant)):
            if len(found) >= limit:
                break
            found.append(progress)
        return found
