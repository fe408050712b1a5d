"""Sends the commands of concurrent tasks together, so that they share a write and an fsync."""

import asyncio
from collections import deque
from typing import Any

from roundsman.store.redis.routing import CONNECTION_ERRORS, Batch, Router

CONNECTIONS = 4
"""More than one, because Redis reads only so much from each before it syncs."""
MAX_COMMANDS = 64
MAX_BYTES = 1_000_000
LARGE_BYTES = 250_000

_Request = tuple[bytes, asyncio.Future[Any]]


class Batcher:
    """Batches commands over a few connections. A large command or slow reply gets its own."""

    def __init__(self, router: Router, *, durable: bool) -> None:
        self._router, self._durable = router, durable
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Request] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._senders: set[asyncio.Task[Any] | None] = set()
        """The tasks that count against `CONNECTIONS`."""
        self._is_starting = False

    def send(self, command: bytes) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        if len(command) > LARGE_BYTES:
            self._start([(command, reply)])
        else:
            self._waiting.append((command, reply))
            self._start_sender()
        return reply

    def _start_sender(self) -> None:
        if self._waiting and not self._is_starting and len(self._senders) < CONNECTIONS:
            self._is_starting = True
            self._senders.add(self._start(None))

    def _start(self, requests: list[_Request] | None) -> asyncio.Task[None]:
        task = self._loop.create_task(self._execute(requests))
        task.add_done_callback(self._on_done)
        self._tasks.add(task)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._senders.discard(task)
        # A loop that shuts down cancels every task, and their clean-up may still need Redis.
        if task.cancelled():
            self._is_starting = False
        self._start_sender()

    async def _execute(self, given: list[_Request] | None) -> None:
        """Send one batch: by default, the commands that are waiting when this task starts."""
        if not (requests := given or self._take()):
            return
        batch = Batch([command for command, _ in requests], self._durable)
        batch.on_slow = lambda: self._on_slow_reply(batch, requests)
        try:
            replies = await self._router.execute(batch)
        except Exception as error:
            if isinstance(
                error, CONNECTION_ERRORS
            ):  # those that waited would only time out in their turn
                requests += self._waiting
                self._waiting.clear()
            replies = [error] * len(requests)
        batch.on_slow = None  # or the cycle would keep every command and reply until a collection
        _answer(requests, replies)

    def _take(self) -> list[_Request]:
        requests: list[_Request] = []
        room = MAX_BYTES
        while self._waiting and len(requests) < MAX_COMMANDS and room > 0:
            command, reply = request = self._waiting.popleft()
            if not reply.cancelled():
                requests.append(request)
                room -= len(command)
        self._is_starting = False
        self._start_sender()
        return requests

    def _on_slow_reply(self, batch: Batch, requests: list[_Request]) -> None:
        """Answer those before a slow reply, and send those behind it again, each by itself."""
        self._senders.discard(asyncio.current_task())
        self._start_sender()
        if not self._durable:
            _answer(requests, batch.replies)
            behind = len(batch.replies) + 1
            for request in requests[behind:]:
                self._start([request])
            del requests[behind:], batch.commands[behind:]


def _answer(requests: list[_Request], replies: list[Any]) -> None:
    for (_, future), reply in zip(requests, replies, strict=False):
        if not future.done():
            (future.set_exception if isinstance(reply, Exception) else future.set_result)(reply)
