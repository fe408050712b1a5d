"""One command to Redis, awaited or blocking. Everything above this file is written once."""

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio
from redis.asyncio.retry import Retry as AsyncRetry
from redis.backoff import ExponentialWithJitterBackoff
from redis.retry import Retry

from roundsman.core.errors import SetupError, StoreFull, StoreUnavailable

T = TypeVar("T")

MAX_BLOCK_S = 1.0
"""A command that waits must come back well within the socket's time-out."""
COMMAND_CONNECTIONS = 32
WAITING_CONNECTIONS = 10_000
RETRIES = 3
REPLICA_WAIT_MS = 1000

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "socket_timeout": 5,
    "socket_connect_timeout": 3,
    "timeout": 30,
}
_BACKOFF = ExponentialWithJitterBackoff(base=0.02, cap=0.5)
_PASSING_ERRORS = ("BUSY", "MISCONF", "READONLY", "MASTERDOWN", "NOREPLICAS")


class Connection(Protocol):
    async def call(self, *command: str | float) -> Any:
        """Send a command, and return Redis's reply as it is."""

    async def wait(self, *command: str | float) -> Any:
        """The same, for a command that may block."""

    async def call_replicated(self, *command: str | float) -> Any:
        """The same as `call`, but also wait a while for a replica to have the write."""

    async def pause(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class AsyncConnection:
    def __init__(self, url: str) -> None:
        self._url = url
        # Waiters have a pool of their own, so that no number of them can hold up a command.
        self._commands = self._open(COMMAND_CONNECTIONS)
        self._waiters = self._open(WAITING_CONNECTIONS)

    def _open(self, size: int) -> Any:
        with _checked_url():
            pool = redis.asyncio.BlockingConnectionPool.from_url(
                self._url, max_connections=size, retry=AsyncRetry(_BACKOFF, RETRIES), **_OPTIONS
            )
        return _unparsed(redis.asyncio.Redis.from_pool(pool))

    async def call(self, *command: str | float) -> Any:
        return await self._reply(self._commands.execute_command(*command))

    async def wait(self, *command: str | float) -> Any:
        return await self._reply(self._waiters.execute_command(*command))

    async def call_replicated(self, *command: str | float) -> Any:
        return (await self._reply(_then_wait(self._waiters, command).execute()))[0]

    async def _reply(self, request: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        with _plain_errors(self._url):
            reply = await request
        if task.cancelling() > cancels:  # redis-py swallows a cancel that comes as it sends
            raise asyncio.CancelledError
        return reply

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._commands.aclose()
        await self._waiters.aclose()


class BlockingConnection:
    """Its coroutines block instead of suspending, so `finish` can run them with no event loop."""

    def __init__(self, client: redis.Redis, url: str = "") -> None:
        self._client = _unparsed(client)
        self._url = url

    @classmethod
    def to(cls, url: str) -> Self:
        with _checked_url():
            pool = redis.BlockingConnectionPool.from_url(
                url, max_connections=WAITING_CONNECTIONS, retry=Retry(_BACKOFF, RETRIES), **_OPTIONS
            )
        return cls(redis.Redis.from_pool(pool), url)

    async def call(self, *command: str | float) -> Any:
        with _plain_errors(self._url):
            return self._client.execute_command(*command)

    wait = call

    async def call_replicated(self, *command: str | float) -> Any:
        with _plain_errors(self._url):
            return _then_wait(self._client, command).execute()[0]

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


def _then_wait(client: Any, command: tuple[str | float, ...]) -> Any:
    """WAIT covers only the writes of its own connection, so the two go in one pipeline."""
    pipeline = client.pipeline(transaction=False).execute_command(*command)
    return pipeline.execute_command("WAIT", 1, REPLICA_WAIT_MS)


def _unparsed(client: Any) -> Any:
    client.response_callbacks = {}
    return client


@contextmanager
def _checked_url() -> Iterator[None]:
    try:
        yield
    except ValueError:
        message = "The Redis URL is not valid: write it as redis://[:PASSWORD@]HOST:PORT/DB."
        raise SetupError(message) from None


@contextmanager
def _plain_errors(url: str) -> Iterator[None]:
    try:
        yield
    except redis.exceptions.OutOfMemoryError:
        raise StoreFull(f"Redis at {address(url)} is out of memory.") from None
    except redis.exceptions.NoPermissionError as error:
        raise SetupError(f"The Redis user lacks a permission: {error}") from None
    except (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError) as error:
        raise StoreUnavailable(f"Cannot use Redis at {address(url)}: {error}") from None
    except redis.ResponseError as error:
        if any(word in str(error) for word in _PASSING_ERRORS):
            raise StoreUnavailable(f"Cannot use Redis at {address(url)}: {error}") from None
        raise


def address(url: str) -> str:
    """Where a URL points, without its password."""
    parts = urlsplit(url)
    return unquote(parts.path) if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]
