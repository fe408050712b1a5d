"""The body of a stream of Server-Sent Events, which lasts only as long as its token."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import anyio
from fastapi.sse import format_sse_event

from roundsman import RoundsmanError
from roundsman_dispatcher.access import Access

KEEP_ALIVE_S = 2
"""How often a stream checks that its token is still valid, and sends a keep-alive."""
CHUNK_BYTES = 64_000
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def chunks(
    caller: Access, events: AsyncGenerator[bytes, None], if_cut_short: bytes = b""
) -> AsyncGenerator[bytes, None]:
    """The events that are ready, several to a chunk, and a keep-alive every `KEEP_ALIVE_S`.

    If the token lapses or the store fails, it ends early. The caller is told why as it reconnects.
    """
    unsent = _Unsent()
    reading = asyncio.create_task(unsent.fill(events))
    due_at = time.monotonic() + KEEP_ALIVE_S
    try:
        with suppress(RoundsmanError):
            while True:
                chunk = await unsent.take(min(due_at - time.monotonic(), caller.seconds_left))
                if caller.seconds_left <= 0:
                    break
                if chunk:
                    yield chunk
                elif reading.done():
                    reading.result()
                    return
                if time.monotonic() >= due_at:
                    # Shielded, or a caller who leaves could cut a connection's return to its pool.
                    if not await asyncio.shield(caller.is_still_valid()):
                        break
                    yield format_sse_event(comment="keep-alive")
                    due_at = time.monotonic() + KEEP_ALIVE_S
        if if_cut_short:
            yield if_cut_short
    finally:
        with anyio.CancelScope(shield=True):
            while reading.cancel():  # redis-py can swallow a cancel that comes as it sends
                await asyncio.wait([reading], timeout=KEEP_ALIVE_S)
        if not reading.cancelled():
            reading.exception()  # or asyncio would log it, if the caller left first


class _Unsent:
    """Events that have been read and not yet sent. Reading waits for a slow caller."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._has_news, self._was_taken = asyncio.Event(), asyncio.Event()
        self._is_over = False

    async def fill(self, events: AsyncGenerator[bytes, None]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    self._text += event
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
