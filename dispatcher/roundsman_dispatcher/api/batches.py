"""The routes that submit, follow, resume and cancel batches."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import Field

from roundsman import BatchJob, BatchProgress
from roundsman.client.handoffs import BulkResult
from roundsman.core.limits import Amount
from roundsman.store.batches import MAX_JOBS
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, needs
from roundsman_dispatcher.api.runs import Cancellation, IdempotencyKey, JobTerms
from roundsman_dispatcher.api.schemas import (
    DEFAULT_LIMIT,
    Body,
    BodyWithBy,
    Cursor,
    Limit,
    Name,
    Page,
)

router = APIRouter(prefix="/batches", tags=["batches"], route_class=GuardedRoute)


class NewBatch(Body):
    agent: str
    jobs: list[JobTerms] = Field(min_length=1, max_length=MAX_JOBS)
    max_cost_usd: Amount
    """What all the jobs together may spend."""
    tenant: str | None = None
    """By default the token's, or else `default`."""


class MoreMoney(BodyWithBy):
    max_cost_usd: Amount | None = None
    """The batch's new cap, in all. It may be left out if it was the tenant's cap that was hit."""


class Retry(BodyWithBy):
    limits: dict[str, int | float | None] | None = None
    """New totals for each run."""


async def _visible_batch(id: str, caller: Caller) -> BatchProgress:
    return await caller.batch(id)


VisibleBatch = Annotated[BatchProgress, Depends(_visible_batch)]


@router.post("", status_code=202, dependencies=needs("submit"))
async def submit_batch(
    new: NewBatch, caller: Caller, response: Response, key: IdempotencyKey = None
) -> BatchProgress:
    """Store many jobs under one cap. If one is refused, none is stored."""
    batch = await caller.client.submit_batch(
        new.agent,
        (job.for_client() for job in new.jobs),
        max_cost_usd=new.max_cost_usd,
        tenant=caller.tenant(new.tenant),
        idempotency_key=key,
    )
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    return await batch.progress()


@router.get("", dependencies=needs("read"))
async def list_batches(
    caller: Caller, tenant: Name | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[BatchProgress]:
    """List batches, newest first."""
    page = await caller.store.batches.page(tenant=caller.tenant(tenant), cursor=cursor, limit=limit)
    return Page(items=page.items, next_cursor=page.next_cursor)


@router.get("/{id}", dependencies=needs("read"))
async def get_batch(batch: VisibleBatch) -> BatchProgress:
    """Its progress. Poll it until `at_rest`."""
    return batch


@router.get("/{id}/jobs", dependencies=needs("read"))
async def list_batch_jobs(
    batch: VisibleBatch,
    caller: Caller,
    cursor: Annotated[int, Query(ge=0, description="The index of the first job.")] = 0,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[BatchJob]:
    """Its jobs in the order in which they were given, each with its packet if it has ended."""
    jobs = await caller.client.batch(batch.id).jobs(start=cursor, limit=limit)
    return Page(items=jobs, next_cursor=str(end) if (end := cursor + limit) < batch.total else None)


@router.post("/{id}/cancel", status_code=202, dependencies=needs("cancel"))
async def cancel_batch(batch: VisibleBatch, caller: Caller) -> Cancellation:
    """Ask every run of the batch to stop."""
    asked = await caller.client.batch(batch.id).cancel(by=caller.token.name)
    return Cancellation(id=batch.id, cancelled=asked)


@router.post("/{id}/resume", dependencies=needs("handoffs"))
async def resume_batch(batch: VisibleBatch, more: MoreMoney, caller: Caller) -> BatchProgress:
    """Raise its cap, and resolve its handoff if it has stopped."""
    handle = caller.client.batch(batch.id)
    return await handle.resume(max_cost_usd=more.max_cost_usd, by=caller.token.name)


@router.post("/{id}/retry-failed", dependencies=needs("handoffs"))
async def retry_failed_jobs(
    batch: VisibleBatch, caller: Caller, retry: Retry | None = None
) -> BulkResult:
    """Resume each of its runs whose handoff offers that."""
    handle = caller.client.batch(batch.id)
    return await handle.retry_failed(limits=retry.limits if retry else None, by=caller.token.name)
