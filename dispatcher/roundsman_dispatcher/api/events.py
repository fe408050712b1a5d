"""A run's events, as Server-Sent Events."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, format_sse_event

from roundsman import Event, Rejected
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.auth import Caller, EventSourceRoute, VisibleRun, needs
from roundsman_dispatcher.api.streaming import UNBUFFERED, chunks
from roundsman_dispatcher.api.visitors import public_events

CURSOR = r"^([0-9]{1,15}-[0-9]{1,15}-[0-9]{1,15})?$"
EVENT_SCHEMA = {
    "type": "object",
    "properties": {field: {"type": "string"} for field in ("id", "event", "data")},
}

router = APIRouter(prefix="/runs", tags=["runs"], route_class=EventSourceRoute)

LastEventId = Annotated[
    str,
    Header(
        alias="Last-Event-ID",
        pattern=CURSOR,
        description="The stream goes on from the event after this one.",
    ),
]
After = Annotated[str, Query(pattern=CURSOR, description="Used if there is no `Last-Event-ID`.")]


async def _resume_point(
    run: VisibleRun, caller: Caller, last_id: LastEventId = "", after: After = ""
) -> str | None:
    """Validate the cursor. This comes first, since an open stream cannot change its status."""
    if run.archived:
        await caller.store.runs.job(run.id)  # fails if the archive is out of reach
    if not (cursor := last_id or after):
        return None
    if int(cursor.partition("-")[0]) > run.version:
        raise Rejected("invalid_cursor", f"Run {run.id} has had no event {cursor}.")
    # A page has no other way to learn that a reviewer has decided, so it is left to reconnect.
    if run.at_rest and not (caller.is_visitor and run.handoff):
        async with aclosing(_events(caller, run.id, cursor)) as rest:
            if await anext(rest, None) is None:
                raise HTTPException(204)  # the one answer that stops a browser from reconnecting
    return cursor


async def _body(
    run: VisibleRun, caller: Caller, after: Annotated[str | None, Depends(_resume_point)]
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The response's body. It is a dependency so that it is closed however the response ends."""
    async with aclosing(chunks(caller, _formatted(caller, run.id, after))) as body:
        yield body


@router.get(
    "/{id}/events",
    dependencies=needs("follow"),
    response_class=StreamingResponse,
    responses={
        200: {"content": {EventSourceResponse.media_type: {"itemSchema": EVENT_SCHEMA}}},
        204: {"description": "The run has ended, and no event follows `Last-Event-ID`."},
    },
)
async def follow_run(body: Annotated[AsyncIterator[bytes], Depends(_body)]) -> EventSourceResponse:
    """Replay the run's events, then follow it to its ending. Each `data` is one event, as JSON.

    The name of a sub-agent's event starts with `child.`, so `done` is always the run's own.
    A run token may be sent as `?token=`, and is shown the conversation and little else.
    """
    # FastAPI can stream from a generator, but takes several turns of the loop for each event.
    return EventSourceResponse(body, headers=UNBUFFERED)


def _events(caller: Access, run_id: str, after: str | None) -> AsyncGenerator[Event, None]:
    if caller.is_visitor:
        return public_events(caller, run_id, after)
    return caller.client.run(run_id).events(after=after)


async def _formatted(caller: Access, run_id: str, after: str | None) -> AsyncGenerator[bytes, None]:
    async with aclosing(_events(caller, run_id, after)) as events:
        async for event in events:
            name = event.type if event.run_id == run_id else f"child.{event.type}"
            yield format_sse_event(id=event.cursor, event=name, data_str=event.model_dump_json())
