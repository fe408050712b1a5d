"""One command to Redis, awaited or blocking. Everything above this file is written once."""

import asyncio
import errno
import os
import time
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, Protocol, Self, TypeVar

import redis
from redis.exceptions import AskError

from roundsman.core.errors import SetupError, StoreFull, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.redis.batching import Batcher
from roundsman.store.redis.durability import DurabilitySettings, NotDurable, is_denial
from roundsman.store.redis.endpoint import RedisEndpoint, address
from roundsman.store.redis.route import LOST, Batch, Route
from roundsman.store.redis.wire import AsyncWire, BlockingWire, Command, pack

T = TypeVar("T")

MAX_BLOCK_S = 1.0
"""A command that waits must come back well before its silence is taken for an outage."""

_PASSING_ERRORS = ("BUSY", "MISCONF", "READONLY", "MASTERDOWN", "NOREPLICAS", "UNBLOCKED")
_NO_SOCKET = " Start a fleet with `roundsman up APP`, or set ROUNDSMAN_REDIS_URL."
_DENIALS_IN_SCRIPTS = ("The user executing the script", "ACL failure in script")

logger = get_logger(__name__)


class CommandDenied(SetupError):
    """The Redis user may not run a command, or the server has removed it."""


class Connection(Protocol):
    async def call(self, *command: str | float) -> Any:
        """Send a command, and return Redis's reply as it is."""

    async def wait(self, *command: str | float) -> Any:
        """The same, for a command that may block."""

    async def call_durably(self, *command: str | float) -> Any:
        """The same as `call`, for a write that neither a crash of Redis nor a failover may lose.

        If that cannot be confirmed it raises `StoreUnavailable`, and the write may have been made.
        """

    async def pause(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class _Sockets:
    """One event loop's, which no other loop can use."""

    def __init__(self, endpoint: RedisEndpoint, terms: DurabilitySettings) -> None:
        self.route = Route(AsyncWire, endpoint, terms)
        # Two, so that no plain command waits for a disk or a replica.
        self.plain = Batcher(self.route, durable=False)
        self.durable = Batcher(self.route, durable=True)


class AsyncConnection:
    """Serves any event loop: a Django view or a Celery task may start a new one for each call."""

    def __init__(self, url: str, terms: DurabilitySettings | None = None) -> None:
        self._endpoint, self.terms = RedisEndpoint.parse(url), terms or DurabilitySettings()
        self._by_loop: dict[object, _Sockets] = {}
        self._closers: dict[object, AsyncGenerator[None, None]] = {}
        self._not_durable: str | None = None

    async def call(self, *command: str | float) -> Any:
        sockets = self._by_loop.get(asyncio.get_running_loop()) or await self._sockets()
        try:
            return await sockets.plain.send(pack(command))
        except redis.RedisError as error:
            raise _plain(error, self._endpoint.url) from None

    async def wait(self, *command: str | float) -> Any:
        return await _alone((await self._sockets()).route, self._endpoint.url, command)

    async def call_durably(self, *command: str | float) -> Any:
        sockets = self._by_loop.get(asyncio.get_running_loop()) or await self._sockets()
        try:
            reply = await sockets.durable.send(pack(command))
        except redis.RedisError as error:
            raise _plain(error, self._endpoint.url) from None
        except NotDurable as error:
            if str(error) != self._not_durable:  # workers try again without a word
                self._not_durable = str(error)
                logger.error("the store could lose writes, so work waits", error=str(error))
            raise
        self._not_durable = None
        return reply

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        if closer := self._closers.get(asyncio.get_running_loop()):
            await closer.aclose()

    async def _sockets(self) -> _Sockets:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = _Sockets(self._endpoint, self.terms)
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._by_loop[loop]

    async def _close_with(self, loop: object) -> AsyncGenerator[None, None]:
        """A generator, because a loop that shuts down closes those."""
        try:
            yield
        finally:
            del self._closers[loop]
            self._by_loop.pop(loop).route.close()
            await asyncio.sleep(0)  # the loop closes the sockets in its next turn


class BlockingConnection:
    """Its coroutines block instead of suspending, so `finish` can run them with no event loop."""

    def __init__(
        self, server: redis.Redis | RedisEndpoint, terms: DurabilitySettings | None = None
    ) -> None:
        """A client is for fakeredis, which has no sockets and no disk."""
        self._server, self.terms = server, terms or DurabilitySettings()
        self._by_process: dict[int, Route] = {}
        """A forked child must not share its parent's sockets."""
        if not isinstance(server, RedisEndpoint):
            server.response_callbacks = {}  # type: ignore[assignment]

    @classmethod
    def to(cls, url: str, terms: DurabilitySettings | None = None) -> Self:
        return cls(RedisEndpoint.parse(url), terms)

    async def call(self, *command: str | float) -> Any:
        return await self._send(command, durable=False)

    wait = call

    async def call_durably(self, *command: str | float) -> Any:
        return await self._send(command, durable=True)

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        if route := self._by_process.pop(os.getpid(), None):
            route.close()

    async def _send(self, command: Command, *, durable: bool) -> Any:
        server, process = self._server, os.getpid()
        if not isinstance(server, RedisEndpoint):
            return server.execute_command(*command)  # type: ignore[no-untyped-call]
        route = self._by_process.get(process) or self._by_process.setdefault(
            process, Route(BlockingWire, server, self.terms)
        )
        return await _alone(route, server.url, command, durable=durable)


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses only a `BlockingConnection`."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a blocking call tried to suspend")


async def _alone(route: Route, url: str, command: Command, *, durable: bool = False) -> Any:
    try:
        (reply,) = await route.carry(Batch([pack(command)], durable))
        if isinstance(reply, Exception):
            raise reply
    except redis.RedisError as error:
        raise _plain(error, url) from None
    return reply


def _plain(error: redis.RedisError, url: str) -> Exception:
    if isinstance(error, redis.exceptions.OutOfMemoryError):
        return StoreFull(f"Redis at {address(url)} is out of memory.")
    if is_denial(error) or _says(error, _DENIALS_IN_SCRIPTS):
        return CommandDenied(f"The Redis user lacks a permission: {error}")
    if isinstance(error, AskError):
        return StoreUnavailable(f"The cluster at {address(url)} is moving this fleet's slot.")
    if isinstance(error, LOST) or _says(error, _PASSING_ERRORS):
        advice = _NO_SOCKET if os.strerror(errno.ENOENT) in str(error) and "unix:" in url else ""
        return StoreUnavailable(f"Cannot use Redis at {address(url)}: {error}{advice}")
    return error


def _says(error: Exception, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error) for phrase in phrases)
