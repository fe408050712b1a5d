"""Runs scripts on one fleet's keys."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic_core import to_json
from redis.exceptions import NoScriptError

from roundsman.core.views.run_view import as_datetime
from roundsman.store.keys import key
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import (
    MAX_BLOCK_S,
    AsyncConnection,
    BlockingConnection,
    Connection,
)
from roundsman.store.redis.durability import parse_info
from roundsman.store.redis.endpoint import hash_tag
from roundsman.store.redis.scripts import script
from roundsman.store.redis.wire import pairs as pairs

T = TypeVar("T")

DAY_MS = 86_400_000


@dataclass
class Database:
    connection: Connection
    prefix: str
    clock: Clock
    random_hex: Callable[[int], str] = secrets.token_hex
    """Ids are made by the caller, so that a script which is sent twice can tell."""
    real_server: bool = True
    """False for fakeredis."""
    in_cluster: bool = False

    @property
    def checks_durability(self) -> bool:
        """Not if the settings vouch for the server, nor on a test's stand-in for a connection."""
        if not isinstance(self.connection, AsyncConnection | BlockingConnection):
            return False
        return self.real_server and not self.connection.terms.assume_durable

    @property
    def key_prefix(self) -> str:
        return hash_tag(self.prefix) if self.in_cluster else self.prefix

    def key(self, name: str, *ids: str) -> str:
        return key(self.key_prefix, name, *ids)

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
        """`durable` is for a write that neither a crash of Redis nor a failover may lose."""
        lua = script(name, with_flags=self.real_server)
        call = self.connection.call_durably if durable else self.connection.call
        # A node whose slot is moving refuses a command for a key that it lacks. This key is never
        # written, so the script is then refused whole, and does not fail half-way.
        keys = ("1", f"{self.key_prefix}:slot") if self.in_cluster else ("0",)
        given = to_json(arguments).decode()
        argv = (*keys, self.key_prefix, self.clock.override(), given, *payloads)
        sent_at = time.monotonic()
        try:
            reply: list[Any] = await call("EVALSHA", lua.sha, *argv)
        except NoScriptError:
            reply = await call("EVAL", lua.source, *argv)
        # A reply that waited for a replica or a slow link is old, and must not set the clock back.
        latest_ms = reply[0] + int((time.monotonic() - sent_at) * 1000)
        self.clock.observe(min(max(self.clock.now_ms(), reply[0]), latest_ms))
        return reply[1:]

    async def offload(self, work: Callable[[], T]) -> T:
        """Do what may block, such as reading a file, without holding up an event loop."""
        blocking = isinstance(self.connection, BlockingConnection)
        return work() if blocking else await asyncio.to_thread(work)

    async def info(self, *sections: str) -> dict[str, str]:
        """What the server says of itself."""
        text = await self.connection.call("INFO", *sections) if self.real_server else ""
        return parse_info(text)

    async def await_signal(self, list_key: str, seconds: float) -> bool:
        seconds = min(max(seconds, 0.01), MAX_BLOCK_S)  # to Redis, 0 means for ever
        return bool(await self.connection.wait("BLPOP", list_key, round(seconds, 3)))


@cache
def _month_of_day(day: int) -> str:
    return f"{as_datetime(day * DAY_MS):%Y-%m}"
