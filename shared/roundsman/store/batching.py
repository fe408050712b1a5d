"""Sends the commands of concurrent tasks together, so that they share a write and an fsync."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from typing import Any

import redis
from hiredis import pack_command
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

CONNECTIONS = 4
"""Redis reads only so much from each before it syncs."""
MAX_COMMANDS = 64
MAX_BYTES = 1_000_000
TIMEOUT_S = 5


class Batcher:
    """Every command must be safe to send twice, since a batch that fails is sent again.

    It keeps its connections: taking one from redis-py's pool costs more than the command does.
    """

    def __init__(self, pool: Any, retry: Retry) -> None:
        self._pool, self._retry = pool, retry
        self._loop = asyncio.get_running_loop()
        self._is_current = getattr(pool, "owns_connection", lambda _: True)  # Sentinel's has it
        self._idle = [self._new_connection() for _ in range(CONNECTIONS)]
        self._waiting: deque[tuple[bytes, asyncio.Future[Any]]] = deque()
        self._couriers: set[asyncio.Task[None]] = set()
        self._setting_out = False

    def send(self, command: tuple[Any, ...]) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self._waiting.append((pack_command(command), reply))
        if not self._setting_out:
            self._call_a_courier()
        return reply

    async def hang_up(self) -> None:
        """Replace the connections that are idle."""
        old, self._idle = self._idle, [self._new_connection() for _ in self._idle]
        for connection in old:
            with suppress(redis.RedisError):
                await connection.disconnect()

    def _new_connection(self) -> Any:
        connection = self._pool.make_connection()
        connection.retry = Retry(NoBackoff(), 0)  # or each try of a batch would try several times
        return connection

    def _call_a_courier(self) -> None:
        if self._waiting and self._idle and not self._setting_out:
            self._setting_out = True
            courier = self._loop.create_task(self._carry())
            courier.add_done_callback(self._on_back)
            self._couriers.add(courier)

    def _on_back(self, courier: asyncio.Task[None]) -> None:
        self._couriers.discard(courier)
        # A loop that shuts down cancels every task, and their clean-up may still need Redis.
        if courier.cancelled():
            self._setting_out = False
        self._call_a_courier()

    async def _carry(self) -> None:
        """It starts once the tasks that are ready have had their turn, and takes what they left."""
        self._setting_out = False
        connection, (commands, replies) = self._idle.pop(), self._take()
        self._call_a_courier()
        try:
            answers = await self._retry.call_with_retry(
                lambda: self._exchange(connection, commands),
                lambda _: connection.disconnect(nowait=True),
            )
        except Exception as error:
            # Those that waited meanwhile would only time out in their turn.
            replies += [reply for _, reply in self._waiting]
            answers = [error] * len(replies)
            self._waiting.clear()
        finally:
            self._idle.append(connection)
        for reply, answer in zip(replies, answers, strict=True):
            if not reply.done():
                (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)

    def _take(self) -> tuple[list[bytes], list[asyncio.Future[Any]]]:
        commands: list[bytes] = []
        replies, room = [], MAX_BYTES
        while self._waiting and len(commands) < MAX_COMMANDS and room > 0:
            command, reply = self._waiting.popleft()
            if not reply.cancelled():
                commands.append(command)
                replies.append(reply)
                room -= len(command)
        return commands, replies

    async def _exchange(self, connection: Any, commands: list[bytes]) -> list[Any]:
        if not (connection.is_connected and self._is_current(connection)):
            await _connect(connection)
        answers = []
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await connection.send_packed_command(b"".join(commands), check_health=False)
                for _ in commands:
                    try:
                        answers.append(await connection.read_response(timeout=math.inf))
                    except redis.ResponseError as refusal:
                        answers.append(refusal)
        except TimeoutError:
            raise redis.TimeoutError("Timeout reading from socket") from None
        return answers


async def _connect(connection: Any) -> None:
    await connection.disconnect(nowait=True)
    connection.socket_timeout = TIMEOUT_S
    await connection.connect()
    connection.socket_timeout = None  # with one, redis-py starts a task for each write
