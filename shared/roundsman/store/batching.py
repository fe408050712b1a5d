"""Sends the commands of concurrent tasks together, so that they share a write and an fsync."""

import asyncio
import math
from collections import deque
from typing import Any

import redis
from hiredis import pack_command

CONNECTIONS = 4
MAX_COMMANDS = 64
MAX_BYTES = 1_000_000
TIMEOUT_S = 5


class Batcher:
    """Every command must be safe to send twice, since a batch that fails is sent again."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._waiting: deque[tuple[bytes, asyncio.Future[Any]]] = deque()
        self._couriers: set[asyncio.Task[None]] = set()
        self._setting_out = False

    def send(self, command: tuple[Any, ...]) -> asyncio.Future[Any]:
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append((pack_command(command), reply))
        self._call_a_courier()
        return reply

    def _call_a_courier(self) -> None:
        if self._waiting and not self._setting_out and len(self._couriers) < CONNECTIONS:
            self._setting_out = True
            courier = asyncio.create_task(self._carry())
            courier.add_done_callback(self._replace_if_cancelled)
            self._couriers.add(courier)

    def _replace_if_cancelled(self, courier: asyncio.Task[None]) -> None:
        """A loop that shuts down cancels every task, and their clean-up may still need Redis."""
        if courier.cancelled():
            self._couriers.discard(courier)
            self._setting_out = False
            self._call_a_courier()

    async def _carry(self) -> None:
        """It starts once the tasks that are ready have had their turn, and takes what they left."""
        commands, replies = self._take()
        self._setting_out = False
        self._call_a_courier()
        try:
            answers = await self._exchange(commands)
        except Exception as error:
            # Those that waited meanwhile would only time out in their turn.
            replies += [reply for _, reply in self._waiting]
            answers = [error] * len(replies)
            self._waiting.clear()
        finally:
            self._couriers.discard(asyncio.current_task())
        for reply, answer in zip(replies, answers, strict=True):
            if not reply.done():
                (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)
        self._call_a_courier()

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

    async def _exchange(self, commands: list[bytes]) -> list[Any]:
        async def attempt() -> list[Any]:
            try:
                await connection.send_packed_command(b"".join(commands))
                async with asyncio.timeout(TIMEOUT_S):
                    return [await _answer(connection) for _ in commands]
            except TimeoutError:
                raise redis.TimeoutError("Timeout reading from socket") from None

        connection = await self._pool.get_connection()
        try:
            answers: list[Any] = await connection.retry.call_with_retry(
                attempt, lambda _: connection.disconnect(nowait=True)
            )
            return answers
        finally:
            await self._pool.release(connection)


async def _answer(connection: Any) -> Any:
    try:
        return await connection.read_response(timeout=math.inf)
    except redis.ResponseError as refusal:
        return refusal
