"""An async and a blocking connection with one interface, so that the store is written once."""

import asyncio
import errno
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from typing import Any, Protocol, Self, TypeVar

import redis
from redis.exceptions import AskError

from roundsman.core.errors import SetupError, StoreFull, StoreUnavailable
from roundsman.store.redis.batching import Batcher
from roundsman.store.redis.durability import DurabilitySettings, NotDurable, is_denial
from roundsman.store.redis.endpoint import RedisEndpoint, address
from roundsman.store.redis.lockstep import LockstepRouter
from roundsman.store.redis.routing import CONNECTION_ERRORS, Batch, Router
from roundsman.store.redis.sockets import AsyncSocket, BlockingSocket, Command, pack

T = TypeVar("T")
Item = TypeVar("Item")
Work = Callable[[Item], Coroutine[Any, Any, T]]

MAX_BLOCK_S = 1.0
"""A command that waits must come back well before its silence is taken for an outage."""

_TRANSIENT_ERRORS = ("BUSY", "MISCONF", "READONLY", "MASTERDOWN", "NOREPLICAS", "UNBLOCKED")
_NO_SOCKET = " Start a fleet with `roundsman up APP`, or set ROUNDSMAN_REDIS_URL."
_DENIALS_IN_SCRIPTS = ("The user executing the script", "ACL failure in script")

logger = logging.getLogger(__name__)  # not structlog, which clients would be slow to import


class CommandDenied(SetupError):
    """The Redis user may not run a command, or the server has removed it."""


class Connection(Protocol):
    async def call(self, *command: str | float) -> Any:
        """Send a command, and return Redis's reply as it is."""

    async def wait(self, *command: str | float) -> Any:
        """Send a command that may block, on a socket of its own."""

    async def call_durably(self, *command: str | float) -> Any:
        """Send a write, and return once neither a crash of Redis nor a failover can lose it.

        If that cannot be confirmed it raises `StoreUnavailable`, and the write may have been made.
        """

    async def together(self, work: Work[Item, T], items: Sequence[Item]) -> list[T | BaseException]:
        """Do the work for every item at once, sharing round trips. Errors may be returned."""

    async def pause(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class _LoopState:
    """The sockets and batchers of one event loop."""

    def __init__(self, endpoint: RedisEndpoint, durability: DurabilitySettings) -> None:
        self.router = Router(AsyncSocket, endpoint, durability)
        # Two, so that no plain command waits for a disk or a replica.
        self.plain = Batcher(self.router, durable=False)
        self.durable = Batcher(self.router, durable=True)


class AsyncConnection:
    """A connection for any event loop: a Django view or Celery task may start one per call."""

    def __init__(self, url: str, durability: DurabilitySettings | None = None) -> None:
        self._endpoint, self.durability = (
            RedisEndpoint.parse(url),
            durability or DurabilitySettings(),
        )
        self._by_loop: dict[object, _LoopState] = {}
        self._closers: dict[object, AsyncGenerator[None, None]] = {}
        self._not_durable: str | None = None

    async def call(self, *command: str | float) -> Any:
        state = self._by_loop.get(asyncio.get_running_loop()) or await self._state()
        try:
            return await state.plain.send(pack(command))
        except redis.RedisError as error:
            raise _translated(error, self._endpoint.url) from None

    async def wait(self, *command: str | float) -> Any:
        return await _send_one((await self._state()).router, self._endpoint.url, command)

    async def call_durably(self, *command: str | float) -> Any:
        state = self._by_loop.get(asyncio.get_running_loop()) or await self._state()
        try:
            reply = await state.durable.send(pack(command))
        except redis.RedisError as error:
            raise _translated(error, self._endpoint.url) from None
        except NotDurable as error:
            if str(error) != self._not_durable:  # logged once, since workers retry silently
                self._not_durable = str(error)
                logger.error(
                    "the store could lose writes, so work waits", extra={"error": str(error)}
                )
            raise
        self._not_durable = None
        return reply

    async def together(self, work: Work[Item, T], items: Sequence[Item]) -> list[T | BaseException]:
        return await asyncio.gather(*map(work, items), return_exceptions=True)

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        if closer := self._closers.get(asyncio.get_running_loop()):
            await closer.aclose()

    async def _state(self) -> _LoopState:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = _LoopState(self._endpoint, self.durability)
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._by_loop[loop]

    async def _close_with(self, loop: object) -> AsyncGenerator[None, None]:
        """Close a loop's sockets. It is a generator, because a loop closes those as it ends."""
        try:
            yield
        finally:
            del self._closers[loop]
            self._by_loop.pop(loop).router.close()
            await asyncio.sleep(0)  # the loop closes the sockets in its next turn


class BlockingConnection:
    """A connection whose coroutines block, for `run_blocking` to run with no event loop."""

    def __init__(
        self, server: redis.Redis | RedisEndpoint, durability: DurabilitySettings | None = None
    ) -> None:
        """`server` is a client only for fakeredis, which has no sockets and no disk."""
        self._server, self.durability = server, durability or DurabilitySettings()
        self._by_process: dict[int, LockstepRouter] = {}
        """By process id, because a forked child must not share its parent's sockets."""
        if not isinstance(server, RedisEndpoint):
            server.response_callbacks = {}  # type: ignore[assignment]

    @classmethod
    def to(cls, url: str, durability: DurabilitySettings | None = None) -> Self:
        return cls(RedisEndpoint.parse(url), durability)

    async def call(self, *command: str | float) -> Any:
        return await self._send(command, durable=False)

    wait = call

    async def call_durably(self, *command: str | float) -> Any:
        return await self._send(command, durable=True)

    async def together(self, work: Work[Item, T], items: Sequence[Item]) -> list[T | BaseException]:
        if not isinstance(self._server, RedisEndpoint):
            return [await work(item) for item in items]
        return await self._router(self._server).together([work(item) for item in items])

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        if router := self._by_process.pop(os.getpid(), None):
            router.close()

    async def _send(self, command: Command, *, durable: bool) -> Any:
        server = self._server
        if not isinstance(server, RedisEndpoint):
            return server.execute_command(*command)  # type: ignore[no-untyped-call]
        return await _send_one(self._router(server), server.url, command, durable=durable)

    def _router(self, server: RedisEndpoint) -> LockstepRouter:
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(
            process, LockstepRouter(BlockingSocket, server, self.durability)
        )


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses only a `BlockingConnection`."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a blocking call tried to suspend")


async def _send_one(router: Router, url: str, command: Command, *, durable: bool = False) -> Any:
    try:
        (reply,) = await router.execute(Batch([pack(command)], durable))
        if isinstance(reply, Exception):
            raise reply
    except redis.RedisError as error:
        raise _translated(error, url) from None
    return reply


def _translated(error: redis.RedisError, url: str) -> Exception:
    if isinstance(error, redis.exceptions.OutOfMemoryError):
        return StoreFull(f"Redis at {address(url)} is out of memory.")
    if is_denial(error) or _says(error, _DENIALS_IN_SCRIPTS):
        return CommandDenied(f"The Redis user lacks a permission: {error}")
    if isinstance(error, AskError):
        return StoreUnavailable(f"The cluster at {address(url)} is moving this fleet's slot.")
    if isinstance(error, CONNECTION_ERRORS) or _says(error, _TRANSIENT_ERRORS):
        advice = _NO_SOCKET if os.strerror(errno.ENOENT) in str(error) and "unix:" in url else ""
        return StoreUnavailable(f"Cannot use Redis at {address(url)}: {error}{advice}")
    return error


def _says(error: Exception, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error) for phrase in phrases)
