"""A run's events, as Server-Sent Events."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from roundsman import Event, Rejected, RoundsmanError
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisibleRun, needs

KEEP_ALIVE_S = 2
"""How often a stream checks that its token is still valid, and sends a keep-alive."""

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)

LastEventId = Annotated[
    str,
    Header(
        alias="Last-Event-ID",
        pattern=r"^([0-9]{1,15}-[0-9]{1,15}-[0-9]{1,15})?$",
        description="The stream goes on from the event after this one.",
    ),
]


async def _resume_point(run: VisibleRun, caller: Caller, cursor: LastEventId = "") -> str | None:
    """Validate `Last-Event-ID`. This comes first, since an open stream cannot change its status."""
    if run.archived:
        await caller.store.runs.unarchive(run.id)
    if not cursor:
        return None
    if int(cursor.partition("-")[0]) > run.version:
        raise Rejected("invalid_cursor", f"Run {run.id} has had no event {cursor}.")
    if run.at_rest:
        async with aclosing(caller.client.run(run.id).events(after=cursor)) as rest:
            if await anext(rest, None) is None:
                raise HTTPException(204)  # the one answer that stops a browser from reconnecting
    return cursor


@router.get(
    "/{id}/events",
    dependencies=needs("read"),
    response_class=EventSourceResponse,
    responses={204: {"description": "The run has ended, and no event follows `Last-Event-ID`."}},
)
async def follow_run(
    run: VisibleRun, caller: Caller, after: Annotated[str | None, Depends(_resume_point)]
) -> AsyncIterator[ServerSentEvent]:
    """Replay the run's events, then follow it to its ending. Each `data` is one event, as JSON.

    The name of a sub-agent's event starts with `child.`, so `done` is always the run's own.
    """
    events = caller.client.run(run.id).events(after=after)
    with suppress(RoundsmanError):  # the caller reconnects, and is told then
        async with aclosing(_with_keep_alives(events)) as stream:
            async for event in stream:
                if event:
                    name = event.type if event.run_id == run.id else f"child.{event.type}"
                    yield ServerSentEvent(id=event.cursor, event=name, data=event)
                # Shielded, or a caller who leaves could cut the connection's return to its pool.
                elif await asyncio.shield(caller.store.tokens.by_hash(caller.token.hash)):
                    yield ServerSentEvent(comment="keep-alive")
                else:
                    return


async def _with_keep_alives(
    events: AsyncGenerator[Event, None],
) -> AsyncGenerator[Event | None, None]:
    """Yield the events, and also None every `KEEP_ALIVE_S`."""
    upcoming = asyncio.ensure_future(anext(events, None))
    due_at = time.monotonic() + KEEP_ALIVE_S
    try:
        while True:
            await asyncio.wait([upcoming], timeout=due_at - time.monotonic())
            if time.monotonic() >= due_at:
                yield None
                due_at = time.monotonic() + KEEP_ALIVE_S
            if upcoming.done():
                if (event := upcoming.result()) is None:
                    return
                yield event
                upcoming = asyncio.ensure_future(anext(events, None))
    finally:
        with anyio.CancelScope(shield=True):
            while upcoming.cancel():  # redis-py can swallow a cancel that comes as it sends
                await asyncio.wait([upcoming], timeout=KEEP_ALIVE_S)
