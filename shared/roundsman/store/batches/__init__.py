"""Batches: many runs under one cap. pacing.lua describes what is stored of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from types import NoneType
from typing import Literal

from roundsman.core.errors import Rejected
from roundsman.core.money import in_usd
from roundsman.core.values import Data, Json, as_datetime, digest
from roundsman.store.header import NewRun
from roundsman.store.keys import scope_of
from roundsman.store.lists import Page, checked_cursor
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Hash, Reply
from roundsman.store.redis.server import Server

MAX_JOBS = 100_000
PATIENCE_MS = 3_600_000
"""A batch whose next jobs do not arrive within this time is cancelled."""

_ID = re.compile(r"batch_[0-9a-f]{15}")

BatchState = Literal["submitting", "running", "stopped", "cancelling", "finished"]


class BatchProgress(Data):
    """How a batch stands."""

    id: str
    agent: str
    tenant: str
    state: BatchState
    """`stopped` means that it is out of money, and waits for a person."""
    total: int
    live: int
    """The jobs that have yet to end, whether or not they have begun."""
    waiting: int
    """Those of them that wait for a signal, an answer or a time, or have a sub-agent that does."""
    by_reason: dict[str, int]
    """The jobs that have ended, by reason."""
    spend_usd: float
    max_cost_usd: float
    packet_id: str | None
    """The batch's own handoff, while it is stopped."""
    open_handoffs: int
    """That one, and those of its runs."""
    at_rest: bool
    """No run can go on until a person acts."""
    cancelled_by: str | None
    created_at: datetime


class _Stored(Reply):
    id: str
    agent: str
    tenant: str
    created: int
    total: int
    stored: int
    live: int
    waiting: int
    handoffs: int = 0
    cap: int
    spent: int
    handoff: str | None = None
    cancel: str | None = None
    cancel_from: int | None = None
    active: int
    blocked: int
    """The jobs that wait for a sub-agent's handoff."""
    ended: Hash

    @property
    def state(self) -> BatchState:
        if self.stored < self.total:
            return "submitting"
        if self.cancel_from is not None:
            return "cancelling"
        if self.handoff:
            return "stopped"
        return "running" if self.live or self.active else "finished"

    @property
    def progress(self) -> BatchProgress:
        is_blocked = self.state == "running" and self.live == self.blocked
        return BatchProgress(
            **self.model_dump(include={"id", "agent", "tenant", "total", "live", "waiting"}),
            state=self.state,
            by_reason={reason: int(jobs) for reason, jobs in sorted(self.ended.items())},
            spend_usd=in_usd(self.spent),
            max_cost_usd=in_usd(self.cap),
            packet_id=self.handoff,
            open_handoffs=self.handoffs,
            at_rest=not self.active and (is_blocked or self.state in ("stopped", "finished")),
            cancelled_by=self.cancel,
            created_at=as_datetime(self.created),
        )


class Upload(Reply):
    """How far the submit of a batch has come."""

    id: str = ""
    stored: int = 0
    refusal: Literal["key_reused", "stopped", "store_full", "queue_full"] | None = None
    max_queued: int = 0

    def unless_refused(self) -> "Upload":
        if self.refusal is None:
            return self
        messages = {
            "key_reused": f"That idempotency key belongs to {self.id}, "
            "which was submitted with other jobs or another cap.",
            "stopped": f"{self.id} was cancelled before all its jobs had arrived.",
            "store_full": "Redis has no room for this batch. The rest is kept for accepted runs.",
            "queue_full": f"With this batch, the tenant's batches would have over "
            f"{self.max_queued} jobs to do, which is its max_queued.",
        }
        raise Rejected(self.refusal, messages[self.refusal])


@dataclass(frozen=True)
class NewBatch:
    id: str
    agent: str
    tenant: str
    queue: str
    total: int
    cap_micros: int
    idempotency_key: str | None
    jobs_digest: str
    size_bytes: int
    """About how much of Redis's memory its runs will take before they begin."""


def run_id_in(batch_id: str, index: int) -> str:
    """The run of a batch's job. The id follows from the two, so no list of them is stored."""
    return f"run_{batch_id.removeprefix('batch_')}{index:05x}"


def no_such_batch(batch_id: str) -> Rejected:
    return Rejected("no_such_batch", f"There is no batch {batch_id!r}.")


@dataclass(frozen=True)
class Batches:
    db: Database

    def new_id(self) -> str:
        return f"batch_{self.db.random_hex(8)[:15]}"

    async def open(self, new: NewBatch) -> Upload:
        """Make the batch, or find it. Whatever this reports as stored is durable."""
        memory = await Server(self.db).check_for_submit()
        key = new.idempotency_key
        fields: dict[str, Json] = {
            "agent": new.agent,
            "tenant": new.tenant,
            "scope": scope_of(new.tenant),
            "queue": new.queue,
            "total": new.total,
            "cap": new.cap_micros,
            "claim": key is not None and digest([new.tenant, "batch", key]),
            "jobs": digest([new.jobs_digest, new.cap_micros]),
        }
        upload = await self.db.run(
            "batches/open",
            Upload,
            durable=True,
            id=new.id,
            fields=fields,
            is_full=not memory.is_below_watermark(new.size_bytes),
            patience_ms=PATIENCE_MS,
        )
        return upload.unless_refused()

    async def add(self, at: Upload, total: int, runs: Sequence[NewRun]) -> Upload:
        """Store the runs that come next. The reply says where to go on from."""
        upload = await self.db.run(
            "batches/add",
            Upload,
            *(payload for run in runs for payload in run.content),
            id=at.id,
            first=at.stored,
            total=total,
            runs=[run.args for run in runs],
            op=self.db.random_hex(4),
            patience_ms=PATIENCE_MS,
        )
        return upload.unless_refused()

    async def progress(self, batch_id: str) -> BatchProgress:
        for found in await self._read([_as_key(batch_id)]):
            return found
        raise no_such_batch(batch_id)

    async def page(
        self, *, tenant: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Page[BatchProgress]:
        """Newest first."""
        index = self.db.key("batches", f"{scope_of(tenant)}:all")
        below = f"({checked_cursor(cursor)}" if cursor else "+inf"
        span = (below, "-inf", "BYSCORE", "REV", "LIMIT", 0, limit + 1, "WITHSCORES")
        flat = await self.db.call("ZRANGE", index, *span)
        ids, scores = flat[::2], flat[1::2]
        next_cursor = str(int(float(scores[limit - 1]))) if len(ids) > limit else None
        return Page(await self._read(ids[:limit]), next_cursor)

    async def raise_cap(self, batch_id: str, micros: int) -> bool:
        """Return False if the batch has stopped, so that its handoff must be resolved instead."""
        return await self.db.run("batches/raise_cap", bool, durable=True, id=batch_id, cap=micros)

    async def cancel(self, batch_id: str, by: str) -> bool:
        """Return False if every run was already over."""
        outcome = await self.db.run(
            "batches/cancel", str, durable=True, id=_as_key(batch_id), by=by
        )
        if outcome == "missing":
            raise no_such_batch(batch_id)
        return outcome == "asked"

    async def erase(self, batch_id: str) -> None:
        await self.db.run("batches/erase", NoneType, durable=True, id=batch_id)

    async def _read(self, ids: list[str]) -> list[BatchProgress]:
        return [each.progress for each in await self.db.run("batches/read", list[_Stored], ids=ids)]


def _as_key(batch_id: str) -> str:
    """Ids come from outside, and Lua cannot read every text."""
    return batch_id if isinstance(batch_id, str) and _ID.fullmatch(batch_id) else ""
