"""One command to Redis, awaited or blocking. Everything above this file is written once."""

import asyncio
import errno
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, Self, TypeVar

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ExponentialWithJitterBackoff
from redis.retry import Retry

from roundsman.core.errors import SetupError, StoreFull, StoreUnavailable
from roundsman.store.batching import TIMEOUT_S, Batcher
from roundsman.store.endpoint import Endpoint, address

T = TypeVar("T")

MAX_BLOCK_S = 1.0
"""A command that waits must come back well within the socket's time-out."""
RETRIES = 3
REPLICA_WAIT_MS = 1000

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "socket_timeout": TIMEOUT_S,
    "socket_connect_timeout": 3,
    "max_connections": 10_000,
    "timeout": 30,
}
_BACKOFF = ExponentialWithJitterBackoff(base=0.02, cap=0.5)
_LOST = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)
_PASSING_ERRORS = ("BUSY", "MISCONF", "READONLY", "MASTERDOWN", "NOREPLICAS", "UNBLOCKED")
_NO_SOCKET = " Start a fleet with `roundsman up APP`, or set ROUNDSMAN_REDIS_URL."
_DENIALS_IN_SCRIPTS = ("The user executing the script", "ACL failure in script")


class Connection(Protocol):
    async def call(self, *command: str | float) -> Any:
        """Send a command, and return Redis's reply as it is."""

    async def wait(self, *command: str | float) -> Any:
        """The same, for a command that may block."""

    async def call_replicated(self, replicas: int, *command: str | float) -> Any:
        """The same as `call`, but also wait a while for that many replicas to have the write.

        Under Sentinel, a write that reached fewer raises `StoreUnavailable`: the missing one may
        be taking this server's place.
        """

    async def pause(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class _Sockets:
    """One event loop's, which no other loop can use."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        retry = AsyncRetry(_BACKOFF, RETRIES)
        pool = endpoint.pool(blocking=False, retry=retry, **_OPTIONS)
        # The batcher's connections are its own, so that no number of waiters can hold them up.
        self.batcher = Batcher(pool, retry)
        self.waiters = _unparsed(redis.asyncio.Redis.from_pool(pool))

    async def failure(self, error: redis.RedisError) -> Exception:
        plain = _plain(error, self._endpoint.url)
        if isinstance(plain, StoreUnavailable):  # new connections may lead to a new primary
            await self.batcher.hang_up()
            with suppress(redis.RedisError):
                await self.waiters.connection_pool.disconnect(inuse_connections=False)
        return plain

    async def unbatched(self, request: Awaitable[T]) -> T:
        task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        try:
            reply = await request
        except redis.RedisError as error:
            raise await self.failure(error) from None
        if task.cancelling() > cancels:  # redis-py swallows a cancel that comes as it sends
            raise asyncio.CancelledError
        return reply

    async def close(self) -> None:
        await self.batcher.hang_up()
        await self.waiters.aclose()


class AsyncConnection:
    """Serves any event loop: a Django view or a Celery task may start a new one for each call."""

    def __init__(self, url: str) -> None:
        self._endpoint = Endpoint.parse(url)
        self._by_loop: dict[object, _Sockets] = {}
        self._closers: dict[object, AsyncGenerator[None, None]] = {}

    async def call(self, *command: str | float) -> Any:
        sockets = self._by_loop.get(asyncio.get_running_loop()) or await self._sockets()
        try:
            return await sockets.batcher.send(command)
        except redis.RedisError as error:
            raise await sockets.failure(error) from None

    async def wait(self, *command: str | float) -> Any:
        sockets = await self._sockets()
        return await sockets.unbatched(sockets.waiters.execute_command(*command))

    async def call_replicated(self, replicas: int, *command: str | float) -> Any:
        sockets = await self._sockets()
        request = _then_wait(sockets.waiters, replicas, command).execute()
        return _confirmed(self._endpoint, replicas, *await sockets.unbatched(request))

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        if closer := self._closers.get(asyncio.get_running_loop()):
            await closer.aclose()

    async def _sockets(self) -> _Sockets:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            self._by_loop[loop] = _Sockets(self._endpoint)
            self._closers[loop] = self._close_with(loop)
            await anext(self._closers[loop])
        return self._by_loop[loop]

    async def _close_with(self, loop: object) -> AsyncGenerator[None, None]:
        """A generator, because a loop that shuts down closes those."""
        try:
            yield
        finally:
            del self._closers[loop]
            await self._by_loop.pop(loop).close()


class BlockingConnection:
    """Its coroutines block instead of suspending, so `finish` can run them with no event loop."""

    def __init__(self, client: redis.Redis, endpoint: Endpoint | None = None) -> None:
        self._client = _unparsed(client)
        self._endpoint = endpoint or Endpoint("", {}, {})

    @classmethod
    def to(cls, url: str) -> Self:
        endpoint, retry = Endpoint.parse(url), Retry(_BACKOFF, RETRIES)
        pool = endpoint.pool(blocking=True, retry=retry, **_OPTIONS)
        return cls(redis.Redis.from_pool(pool), endpoint)

    async def call(self, *command: str | float) -> Any:
        return self._reply(self._client.execute_command, *command)

    wait = call

    async def call_replicated(self, replicas: int, *command: str | float) -> Any:
        request = _then_wait(self._client, replicas, command).execute
        return _confirmed(self._endpoint, replicas, *self._reply(request))

    def _reply(self, request: Callable[..., Any], *arguments: str | float) -> Any:
        try:
            return request(*arguments)
        except redis.RedisError as error:
            plain = _plain(error, self._endpoint.url)
        if isinstance(plain, StoreUnavailable):  # new connections may lead to a new primary
            self._client.connection_pool.disconnect(inuse_connections=False)
        raise plain

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._client.close()


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses only a `BlockingConnection`."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a blocking call tried to suspend")


def _then_wait(client: Any, replicas: int, command: tuple[str | float, ...]) -> Any:
    """WAIT covers only the writes of its own connection, so the two go in one pipeline."""
    pipeline = client.pipeline(transaction=False).execute_command(*command)
    return pipeline.execute_command("WAIT", replicas, REPLICA_WAIT_MS)


def _confirmed(endpoint: Endpoint, wanted: int, reply: Any, confirmed: int) -> Any:
    if endpoint.service and confirmed < wanted:
        raise StoreUnavailable(f"A replica of {endpoint.service} did not confirm a write.")
    return reply


def _unparsed(client: Any) -> Any:
    client.response_callbacks = {}
    return client


def _plain(error: redis.RedisError, url: str) -> Exception:
    if isinstance(error, redis.exceptions.OutOfMemoryError):
        return StoreFull(f"Redis at {address(url)} is out of memory.")
    if isinstance(error, redis.exceptions.NoPermissionError) or _says(error, _DENIALS_IN_SCRIPTS):
        return SetupError(f"The Redis user lacks a permission: {error}")
    if isinstance(error, _LOST) or _says(error, _PASSING_ERRORS):
        advice = _NO_SOCKET if os.strerror(errno.ENOENT) in str(error) and "unix:" in url else ""
        return StoreUnavailable(f"Cannot use Redis at {address(url)}: {error}{advice}")
    return error


def _says(error: Exception, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error) for phrase in phrases)
