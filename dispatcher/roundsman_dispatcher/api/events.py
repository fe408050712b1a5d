"""A run's events, as Server-Sent Events."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Header, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, format_sse_event

from roundsman import Event, Rejected, RoundsmanError
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisibleRun, needs

KEEP_ALIVE_S = 2
"""How often a stream checks that its token is still valid, and sends a keep-alive."""
CHUNK_BYTES = 64_000
EVENT_SCHEMA = {
    "type": "object",
    "properties": {field: {"type": "string"} for field in ("id", "event", "data")},
}
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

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
        await caller.store.runs.job(run.id)  # fails if the archive is out of reach
    if not cursor:
        return None
    if int(cursor.partition("-")[0]) > run.version:
        raise Rejected("invalid_cursor", f"Run {run.id} has had no event {cursor}.")
    if run.at_rest:
        async with aclosing(caller.client.run(run.id).events(after=cursor)) as rest:
            if await anext(rest, None) is None:
                raise HTTPException(204)  # the one answer that stops a browser from reconnecting
    return cursor


async def _body(
    run: VisibleRun, caller: Caller, after: Annotated[str | None, Depends(_resume_point)]
) -> AsyncIterator[AsyncIterator[bytes]]:
    """The response's body. It is a dependency so that it is closed however the response ends."""
    async with aclosing(_chunks(caller, run.id, after)) as chunks:
        yield chunks


@router.get(
    "/{id}/events",
    dependencies=needs("read"),
    response_class=StreamingResponse,
    responses={
        200: {"content": {EventSourceResponse.media_type: {"itemSchema": EVENT_SCHEMA}}},
        204: {"description": "The run has ended, and no event follows `Last-Event-ID`."},
    },
)
async def follow_run(body: Annotated[AsyncIterator[bytes], Depends(_body)]) -> EventSourceResponse:
    """Replay the run's events, then follow it to its ending. Each `data` is one event, as JSON.

    The name of a sub-agent's event starts with `child.`, so `done` is always the run's own.
    """
    # FastAPI can stream from a generator, but takes several turns of the loop for each event.
    return EventSourceResponse(body, headers=UNBUFFERED)


async def _chunks(caller: Access, run_id: str, after: str | None) -> AsyncGenerator[bytes, None]:
    """The events that are ready, several to a chunk, and a keep-alive every `KEEP_ALIVE_S`."""
    unsent = _Unsent()
    reading = asyncio.create_task(
        unsent.fill(caller.client.run(run_id).events(after=after), run_id)
    )
    due_at = time.monotonic() + KEEP_ALIVE_S
    try:
        with suppress(RoundsmanError):
            while True:
                if chunk := await unsent.take(due_at - time.monotonic()):
                    yield chunk
                elif reading.done():
                    reading.result()
                    return
                if time.monotonic() >= due_at:
                    # Shielded, or a caller who leaves could cut a connection's return to its pool.
                    if not await asyncio.shield(caller.store.tokens.by_hash(caller.token.hash)):
                        return
                    yield format_sse_event(comment="keep-alive")
                    due_at = time.monotonic() + KEEP_ALIVE_S
    finally:
        with anyio.CancelScope(shield=True):
            while reading.cancel():  # redis-py can swallow a cancel that comes as it sends
                await asyncio.wait([reading], timeout=KEEP_ALIVE_S)


class _Unsent:
    """Events that have been read and not yet sent. Reading waits for a slow caller."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._has_news, self._was_taken = asyncio.Event(), asyncio.Event()
        self._is_over = False

    async def fill(self, events: AsyncGenerator[Event, None], run_id: str) -> None:
        try:
            with suppress(RoundsmanError):  # the caller reconnects, and is told then
                async with aclosing(events):
                    async for event in events:
                        self._text += _formatted(event, run_id)
                        self._has_news.set()
                        if len(self._text) >= CHUNK_BYTES:
                            self._was_taken.clear()
                            await self._was_taken.wait()
        finally:
            self._is_over = True
            self._has_news.set()

    async def take(self, seconds: float) -> bytes:
        """All that there is. It is empty if nothing came in that time, or no more will come."""
        if not self._is_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._has_news.wait()
        chunk, self._text = bytes(self._text), bytearray()
        self._has_news.clear()
        self._was_taken.set()
        return chunk


def _formatted(event: Event, run_id: str) -> bytes:
    name = event.type if event.run_id == run_id else f"child.{event.type}"
    return format_sse_event(id=event.cursor, event=name, data_str=event.model_dump_json())
