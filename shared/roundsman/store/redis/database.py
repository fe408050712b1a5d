"""One fleet's keys in Redis, and the running of scripts on them."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from pydantic_core import to_json
from redis.exceptions import NoScriptError

from roundsman.core.values import as_datetime
from roundsman.store.keys import key
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import MAX_BLOCK_S, BlockingConnection, Connection, Item, Work
from roundsman.store.redis.endpoint import hash_tag
from roundsman.store.redis.scripts import load_script, read_reply

T = TypeVar("T")

DAY_MS = 86_400_000
AT_ONCE = 32
"""How many items `each` takes at a time. Redis serves nobody else while it answers them."""


@dataclass
class Database:
    connection: Connection
    prefix: str
    clock: Clock
    random_hex: Callable[[int], str] = secrets.token_hex
    """Makes ids. They come from the caller, so that a script can tell that it was sent twice."""
    real_server: bool = True
    """False for fakeredis."""
    in_cluster: bool = False
    checks_durability: bool = False

    @property
    def key_prefix(self) -> str:
        return hash_tag(self.prefix) if self.in_cluster else self.prefix

    def key(self, name: str, *ids: str) -> str:
        return key(self.key_prefix, name, *ids)

    def month(self) -> str:
        return _month_of_day(self.clock.now_ms() // DAY_MS)

    def random_fraction(self) -> float:
        """A number for jitter. Lua's own random numbers are the same in every script."""
        return int(self.random_hex(1), 16) / 255

    async def call(self, *command: str | float) -> Any:
        """Send a single command. Anything that takes several is a script."""
        return await self.connection.call(*command)

    async def run(
        self,
        script: str,
        reply: type[T],
        /,
        *payloads: str | bytes,
        durable: bool = False,
        **args: Any,
    ) -> T:
        """Run a script, such as `runs/commit`, and read its reply as that type.

        With `durable`, it returns only once the write would survive a crash or a failover.
        """
        lua = load_script(script, with_flags=self.real_server)
        call = self.connection.call_durably if durable else self.connection.call
        # A node whose slot is moving refuses a command for a key that it lacks. This key is never
        # written, so the script is then refused whole, and does not fail half-way.
        keys = ("1", f"{self.key_prefix}:slot") if self.in_cluster else ("0",)
        # Lua would take a JSON null for true.
        given = to_json({name: value for name, value in args.items() if value is not None})
        argv: Any = (*keys, self.key_prefix, self.clock.override(), given.decode(), *payloads)
        sent_at = time.monotonic()
        try:
            store_ms, *value = await call("EVALSHA", lua.sha, *argv)
        except NoScriptError:
            store_ms, *value = await call("EVAL", lua.source, *argv)
        # A reply that waited for a replica or a slow link is old, and must not set the clock back.
        latest_ms = store_ms + int((time.monotonic() - sent_at) * 1000)
        self.clock.observe(min(max(self.clock.now_ms(), store_ms), latest_ms))
        return read_reply(reply, value[0] if value else None)

    async def each(self, work: Work[Item, T], items: Iterable[Item]) -> list[T]:
        """Do the work for each item, several at a time, so that they share round trips and fsyncs.

        The results are in order. After an error, only the items that have begun are finished.
        """
        results, rest = [], iter(items)
        while some := list(islice(rest, AT_ONCE)):
            for outcome in await self.connection.together(work, some):
                if isinstance(outcome, BaseException):
                    raise outcome
                results.append(outcome)
        return results

    async def offload(self, work: Callable[[], T]) -> T:
        """Do what may block, such as reading a file, without holding up an event loop."""
        blocking = isinstance(self.connection, BlockingConnection)
        return work() if blocking else await asyncio.to_thread(work)

    async def await_signal(self, list_key: str, seconds: float) -> bool:
        """Wait for a script's `signal` on that list. False if none came in time."""
        seconds = min(max(seconds, 0.01), MAX_BLOCK_S)  # to Redis, 0 means for ever
        return bool(await self.connection.wait("BLPOP", list_key, round(seconds, 3)))


@cache
def _month_of_day(day: int) -> str:
    return f"{as_datetime(day * DAY_MS):%Y-%m}"
