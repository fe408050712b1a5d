"""One socket to one Redis server, awaited or blocking.

redis-py opens it and logs in. The rest is done here, because redis-py's time-outs bound a whole
command or reply, which a large value on a slow link can never meet. These bound only silence.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis import exceptions
from redis._parsers import BaseParser

Address = tuple[str, int]
Command = tuple[str | float, ...]

TICK_S = 1
CHUNK_BYTES = 65_536
SLOW_REPLY_S = 0.5
MAX_BUFFERED_BYTES = 8_000_000
SLOWEST_BYTES_PER_S = 500_000

_INCOMPLETE = object()


class _Errors(BaseParser):
    """Turns an error reply into its exception. redis-py 5 leaves a cluster's errors out."""

    EXCEPTION_CLASSES = BaseParser.EXCEPTION_CLASSES | {
        "ASK": exceptions.AskError,
        "CLUSTERDOWN": exceptions.ClusterDownError,
        "CROSSSLOT": exceptions.ClusterCrossSlotError,
        "MASTERDOWN": exceptions.MasterDownError,
        "MOVED": exceptions.MovedError,
        "TRYAGAIN": exceptions.TryAgainError,
    }


def pack(*commands: Command) -> bytes:
    return b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def as_bytes(reply: str) -> bytes:
    """A binary value as it is stored. Every reply arrives as text."""
    return reply.encode("utf-8", "surrogateescape")


class Socket(ABC):
    """A socket to Redis. Close it after any exception. An error reply is returned, not raised."""

    def __init__(self, address: Address | None, options: dict[str, Any], timeout_s: float) -> None:
        self.address = address
        self.on_silence: Callable[[Socket], Awaitable[None]] | None = None
        """Called after each second in which nothing moved. It may raise, to give up early."""
        self.is_new = True
        """Whether it has yet to carry a command of the store."""
        self._options = {**options, "protocol": 2}
        if address:
            self._options.update(host=address[0], port=address[1])
        self._timeout_s = timeout_s
        self._grace_s = 0.0
        self._replies = hiredis.Reader(
            protocolError=redis.ConnectionError,
            replyError=_Errors.parse_error,
            encoding="utf-8",
            errors="surrogateescape",  # for `as_bytes`
            notEnoughData=_INCOMPLETE,
        )

    async def request(self, *commands: Command) -> list[Any]:
        await self.send(pack(*commands))
        return [await self.read() for _ in commands]

    async def send(self, data: bytes) -> None:
        # What the kernel or a proxy has taken is still on its way, where no progress can be seen.
        self._grace_s = min(len(data), MAX_BUFFERED_BYTES) // SLOWEST_BYTES_PER_S
        rest = memoryview(data)
        while rest:
            rest = rest[await self._until_silent(self._write, rest[:CHUNK_BYTES]) :]

    async def read(self, on_slow: Callable[[], None] | None = None) -> Any:
        """The next reply. `on_slow` is called once if it has begun to arrive, and takes long."""
        began = None
        while (reply := self._replies.gets()) is _INCOMPLETE:
            if on_slow and began and time.monotonic() - began > SLOW_REPLY_S:
                on_slow()
                on_slow = None
            if not (data := await self._until_silent(self._read)):
                raise redis.ConnectionError("Connection closed by server.")
            self._replies.feed(data)
            began = began or time.monotonic()
        return reply

    async def _until_silent(self, step: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        # Ticks are counted, and not time, so that a pause of this process is not blamed on Redis.
        silent_s = 0
        while True:
            try:
                return await step(*arguments)
            except TimeoutError:
                silent_s += TICK_S
            except OSError as error:
                raise redis.ConnectionError(str(error)) from None
            if silent_s >= self._timeout_s + self._grace_s:
                raise redis.TimeoutError(f"Timeout: it was silent for {silent_s} s.")
            if self.on_silence:
                await self.on_silence(self)

    def _unopened(self, library: Any) -> Any:
        uses_tls = "ssl_cert_reqs" in self._options
        kind = library.SSLConnection if uses_tls else library.Connection
        kind = library.UnixDomainSocketConnection if "path" in self._options else kind
        return kind(**self._options)

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @staticmethod
    @abstractmethod
    async def pause(seconds: float) -> None: ...

    @abstractmethod
    async def _write(self, data: memoryview) -> int:
        """Return how much was taken, or raise `TimeoutError` after a tick."""

    @abstractmethod
    async def _read(self) -> bytes:
        """Return what has arrived, or raise `TimeoutError` after a tick."""


class AsyncSocket(Socket):
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    async def open(self) -> None:
        connection, task = self._unopened(redis.asyncio), asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        try:
            await connection.connect()
            if task.cancelling() > cancels:  # redis-py swallows a cancel that comes as it sends
                raise asyncio.CancelledError
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        self._reader, self._writer = connection._reader, connection._writer
        connection._reader = connection._writer = None  # or it would close them when collected

    def close(self) -> None:
        self._writer.transport.abort()

    @staticmethod
    async def pause(seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def _write(self, data: memoryview) -> int:
        transport = self._writer.transport
        if transport.is_closing():
            raise redis.ConnectionError("Connection closed by server.")
        if transport.get_write_buffer_size():
            async with asyncio.timeout(TICK_S):
                await self._writer.drain()
        self._writer.write(data)
        return len(data)

    async def _read(self) -> bytes:
        async with asyncio.timeout(TICK_S):
            return await self._reader.read(4 * CHUNK_BYTES)


class BlockingSocket(Socket):
    """A socket whose coroutines block instead of suspending."""

    async def open(self) -> None:
        self._connection = self._unopened(redis)
        self._connection.connect()
        self._socket = self._connection._sock
        self._socket.settimeout(TICK_S)

    def close(self) -> None:
        self._connection.disconnect()

    @staticmethod
    async def pause(seconds: float) -> None:
        time.sleep(seconds)

    async def _write(self, data: memoryview) -> int:
        return int(self._socket.send(data))

    async def _read(self) -> bytes:
        return bytes(self._socket.recv(CHUNK_BYTES))


class SocketPool:
    """Keeps open sockets for their next use. Threads may share it."""

    def __init__(self, kind: type[Socket], options: dict[str, Any], timeout_s: float) -> None:
        self._kind, self._options, self._timeout_s = kind, options, timeout_s
        self._idle: dict[Address | None, list[Socket]] = {}
        self._is_closed = False

    async def take(self, address: Address | None) -> Socket:
        try:
            return self._idle[address].pop()
        except LookupError:
            socket = self._kind(address, self._options, self._timeout_s)
        await socket.open()
        return socket

    def put_back(self, socket: Socket) -> None:
        if self._is_closed:
            socket.close()
        else:
            self._idle.setdefault(socket.address, []).append(socket)

    def close_idle(self, address: Address | None) -> None:
        """Close the idle sockets to a server: when one has died, the rest have too."""
        idle = self._idle.pop(address, [])
        while idle:
            idle.pop().close()

    def close(self) -> None:
        self._is_closed = True
        for address in list(self._idle):
            self.close_idle(address)
