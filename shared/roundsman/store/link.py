"""Runs scripts on one fleet's keys."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from redis.exceptions import NoScriptError

from roundsman.store.clock import Clock
from roundsman.store.connection import MAX_BLOCK_S, Connection
from roundsman.store.keys import key
from roundsman.store.scripts import script


@dataclass(frozen=True)
class Link:
    connection: Connection
    prefix: str
    clock: Clock
    random_hex: Callable[[int], str] = secrets.token_hex
    """Ids are made by the caller, so that a script which is sent twice can tell."""
    script_flags: bool = True

    def key(self, name: str, *ids: str) -> str:
        return key(self.prefix, name, *ids)

    async def run(self, name: str, /, *payloads: str, **arguments: Any) -> list[Any]:
        lua = script(name, with_flags=self.script_flags)
        given = {name: value for name, value in arguments.items() if value is not None}
        argv = ("0", self.prefix, self.clock.override(), json.dumps(given), *payloads)
        try:
            reply = await self.connection.call("EVALSHA", lua.sha, *argv)
        except NoScriptError:
            reply = await self.connection.call("EVAL", lua.source, *argv)
        self.clock.observe(reply[0])
        return list(reply[1:])

    async def await_signal(self, list_key: str, seconds: float) -> bool:
        seconds = min(max(seconds, 0.01), MAX_BLOCK_S)  # to Redis, 0 means for ever
        return bool(await self.connection.wait("BLPOP", list_key, round(seconds, 3)))


def pairs(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
