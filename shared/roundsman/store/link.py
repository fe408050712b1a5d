"""Runs scripts on one fleet's keys."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from pydantic_core import to_json
from redis.exceptions import NoScriptError

from roundsman.core.view import as_datetime
from roundsman.store.clock import Clock
from roundsman.store.connection import MAX_BLOCK_S, BlockingConnection, Connection
from roundsman.store.keys import key
from roundsman.store.scripts import script

T = TypeVar("T")

DAY_MS = 86_400_000
REPLICAS_RECHECK_MS = 5000
MAX_REPLICA_LAG_S = 10

_REPLICA = re.compile(r"state=online,.*lag=(?P<lag>\d+)")


@dataclass
class Link:
    connection: Connection
    prefix: str
    clock: Clock
    random_hex: Callable[[int], str] = secrets.token_hex
    """Ids are made by the caller, so that a script which is sent twice can tell."""
    real_server: bool = True
    """False for fakeredis."""
    _replicas: tuple[int, int] = (0, 0)
    _replicas_seen_ms: int = 0

    def key(self, name: str, *ids: str) -> str:
        return key(self.prefix, name, *ids)

    def month(self) -> str:
        return _month_of_day(self.clock.now_ms() // DAY_MS)

    def random_fraction(self) -> float:
        """Lua's own random numbers are the same in every script."""
        return int(self.random_hex(1), 16) / 255

    def run(
        self, name: str, /, *payloads: str, durable: bool = False, **arguments: Any
    ) -> Coroutine[Any, Any, list[Any]]:
        """Arguments that are None are left out, since Lua would take a JSON null for true."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.run_with(name, given, payloads, durable)

    async def run_with(
        self, name: str, arguments: dict[str, Any], payloads: Sequence[str], durable: bool
    ) -> list[Any]:
        """`durable` is for a write that a failover must not lose."""
        lua = script(name, with_flags=self.real_server)
        call: Callable[..., Awaitable[list[Any]]] = self.connection.call
        if durable and (replicas := await self._count_replicas()):
            call = partial(self.connection.call_replicated, replicas)
            arguments = {**arguments, "replicated": True}
        argv = ("0", self.prefix, self.clock.override(), to_json(arguments).decode(), *payloads)
        try:
            reply = await call("EVALSHA", lua.sha, *argv)
        except NoScriptError:
            reply = await call("EVAL", lua.source, *argv)
        self.clock.observe(reply[0])
        return reply[1:]

    async def offload(self, work: Callable[[], T]) -> T:
        """Do what may block, such as reading a file, without holding up an event loop."""
        blocking = isinstance(self.connection, BlockingConnection)
        return work() if blocking else await asyncio.to_thread(work)

    async def info(self, *sections: str) -> dict[str, str]:
        """What the server says of itself."""
        text = await self.connection.call("INFO", *sections) if self.real_server else ""
        return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)

    async def _count_replicas(self) -> int:
        """One that has just left still counts for a while, since it may have been promoted."""
        if abs(self.clock.now_ms() - self._replicas_seen_ms) > REPLICAS_RECHECK_MS:
            if self._replicas_seen_ms:  # the last answer will do for others meanwhile
                self._replicas_seen_ms = self.clock.now_ms()
            found = map(_REPLICA.search, (await self.info("replication")).values())
            alive = sum(int(replica["lag"]) <= MAX_REPLICA_LAG_S for replica in found if replica)
            self._replicas = self._replicas[1], alive
            self._replicas_seen_ms = self.clock.now_ms()
        return max(self._replicas)

    async def await_signal(self, list_key: str, seconds: float) -> bool:
        seconds = min(max(seconds, 0.01), MAX_BLOCK_S)  # to Redis, 0 means for ever
        return bool(await self.connection.wait("BLPOP", list_key, round(seconds, 3)))


@cache
def _month_of_day(day: int) -> str:
    return f"{as_datetime(day * DAY_MS):%Y-%m}"


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
