"""The routes that read a run's trace, its timeline and its values."""

from typing import Annotated

from fastapi import APIRouter, Query

from roundsman.core.views.timeline import Timeline
from roundsman.core.views.trace import TraceRow
from roundsman.core.views.values import Value
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisibleRun, needs
from roundsman_dispatcher.api.schemas import DEFAULT_LIMIT, Limit, Page

router = APIRouter(route_class=GuardedRoute)


@router.get("/{id}/trace", dependencies=needs("read"))
async def read_trace(
    run: VisibleRun,
    caller: Caller,
    cursor: Annotated[int, Query(ge=0, le=10**12, description="How many rows to skip.")] = 0,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[TraceRow]:
    """A row for each step so far. A sub-agent's rows follow the call that started it."""
    rows, end = await caller.client.run(run.id).trace(), cursor + limit
    return Page(items=rows[cursor:end], next_cursor=str(end) if end < len(rows) else None)


@router.get("/{id}/timeline", dependencies=needs("read"))
async def read_timeline(run: VisibleRun, caller: Caller) -> Timeline:
    """Where the run's time and money went."""
    return await caller.client.run(run.id).timeline()


@router.get("/{id}/values/{name}", dependencies=needs("read"))
async def read_value(run: VisibleRun, name: str, caller: Caller) -> Value:
    """One value, whole: `prompt`, `data`, `answer`, `1-1.result`, or any that the trace names."""
    return await caller.client.run(run.id).value(name)
