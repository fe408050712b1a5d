"""Submitting, reading and cancelling runs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, Field

from roundsman import Packet, Rejected, RunInfo
from roundsman.client.jobs import MAX_PRIORITY
from roundsman.core.states import Live, Reason
from roundsman.core.values import Json
from roundsman_dispatcher.api.access import Caller, VisibleRun
from roundsman_dispatcher.api.bodies import Body
from roundsman_dispatcher.api.guard import GuardedRoute, needs
from roundsman_dispatcher.api.paging import DEFAULT_LIMIT, Cursor, Limit, Name, Page

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)

IdempotencyKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="The same key and job give the same run."),
]


class Job(Body):
    agent: str
    prompt: str
    tenant: str | None = None
    """By default the token's, or else `default`."""
    data: Json = None
    """For tools. The model never sees it."""
    limits: dict[str, int | float | None] | None = None
    """Fields of `Limits`. They can only tighten the agent's."""
    priority: int = Field(0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """Higher goes first."""


class Accepted(BaseModel):
    id: str


class Cancellation(Accepted):
    cancelled: bool = Field(description="False if the run was already over.")


@router.post("", status_code=202, dependencies=needs("submit"))
async def submit_run(
    job: Job, caller: Caller, response: Response, key: IdempotencyKey = None
) -> Accepted:
    """Store a job. `Location` is the path of its run."""
    fields: dict[str, Json] = dict(job, tenant=caller.tenant(job.tenant))
    run = await caller.client.submit(**fields, idempotency_key=key)
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return Accepted(id=run.id)


@router.get("", dependencies=needs("read"))
async def list_runs(
    caller: Caller,
    agent: Name | None = None,
    tenant: Name | None = None,
    state: Literal["live", Live, Reason] | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RunInfo]:
    """Newest first."""
    page = await caller.store.lists.runs(
        tenant=caller.tenant(tenant), agent=agent, state=state, cursor=cursor, limit=limit
    )
    return Page(items=[RunInfo.of(header) for header in page.items], next_cursor=page.next_cursor)


@router.get("/{id}", dependencies=needs("read"))
async def get_run(run: VisibleRun) -> RunInfo:
    return RunInfo.of(run)


@router.get("/{id}/packet", dependencies=needs("read"))
async def get_packet(run: VisibleRun, caller: Caller) -> Packet:
    """The run's current ending: 409 while it is live."""
    if packet := await caller.client.run(run.id).packet():
        return packet
    raise Rejected("not_ended", f"Run {run.id} is still live, so it has no packet.")


@router.post("/{id}/cancel", status_code=202, dependencies=needs("cancel"))
async def cancel_run(run: VisibleRun, caller: Caller) -> Cancellation:
    """Ask the run to stop."""
    asked = await caller.client.run(run.id).cancel(by=caller.token.name)
    return Cancellation(id=run.id, cancelled=asked)
