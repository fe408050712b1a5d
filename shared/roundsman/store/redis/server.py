"""Reads Redis's INFO and CONFIG, and refuses a server that could lose runs."""

import time
from dataclasses import dataclass
from typing import Any

from redis import ResponseError

from roundsman.core.errors import Rejected, SetupError, StoreUnavailable
from roundsman.core.rules.capacity import StoreMemory
from roundsman.store.redis import durability
from roundsman.store.redis.connection import CommandDenied
from roundsman.store.redis.database import Database
from roundsman.store.redis.durability import Info

OLDEST_REDIS = 7
POLL_S = 0.1


def memory_of(info: Info) -> StoreMemory:
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    return StoreMemory(used, int(info.get("maxmemory", 0)))


@dataclass(frozen=True)
class Server:
    db: Database

    async def check(self) -> None:
        """Raise `SetupError` if the server could lose runs. Processes call it as they start."""
        try:
            await self._checked_info()
        except Rejected as refusal:
            raise SetupError(refusal.message) from None

    async def check_for_submit(self) -> StoreMemory:
        """Raise `Rejected` if the server could lose a job, or else return its memory use."""
        info = await self._checked_info()
        if self.db.checks_durability:
            if failure := durability.file_failure(info):
                raise StoreUnavailable(failure)
            await self._await_first_file(info)
        return memory_of(info)

    async def memory(self) -> StoreMemory:
        return memory_of(await self.info("memory"))

    async def info(self, *sections: str) -> Info:
        """The reply to INFO. It is empty if the user may not ask."""
        return durability.parse_info(await self._if_allowed("INFO", *sections) or "")

    async def fsync_policy(self) -> str | None:
        reply = await self._if_allowed("CONFIG", "GET", "appendfsync")
        return reply[1] if reply else None

    async def confirm_a_write(self) -> None:
        """Raise `NotDurable` if a submit could not be confirmed now."""
        await self.db.connection.call_durably("PING")

    async def rewrite_append_only_file(self) -> bool:
        """Return whether it was rewritten, so that it no longer holds what was deleted."""
        if (await self._after_any_rewrite()).get("aof_enabled") != "1":
            return False
        try:
            await self.db.call("BGREWRITEAOF")
        except (CommandDenied, ResponseError):
            return False
        return (await self._after_any_rewrite())["aof_last_bgrewrite_status"] == "ok"

    async def _if_allowed(self, *command: str) -> Any:
        """The command's reply, or None if it is denied or removed, as on hosted servers."""
        try:
            return await self.db.call(*command) if self.db.real_server else None
        except CommandDenied:
            return None

    async def _checked_info(self) -> Info:
        info = await self.info()
        version = info.get("redis_version", str(OLDEST_REDIS))
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise SetupError(f"Redis {version} is too old: use Redis {OLDEST_REDIS} or Valkey.")
        if (policy := info.get("maxmemory_policy")) not in ("noeviction", None):
            message = f"Redis may evict runs (maxmemory-policy is {policy}): set it to noeviction."
            raise Rejected("store_evicts", message)
        refusal = durability.file_refusal(info) if policy else durability.NOT_REPORTED
        if refusal and self.db.checks_durability:
            raise Rejected("store_not_durable", refusal)
        return info

    async def _await_first_file(self, info: Info) -> None:
        deadline = time.monotonic() + durability.TIMEOUT_S
        while durability.is_first_file(info):
            if time.monotonic() > deadline:
                raise StoreUnavailable(durability.FIRST_FILE)
            await self.db.connection.pause(POLL_S)
            info = await self.info("persistence")

    async def _after_any_rewrite(self) -> Info:
        while durability.is_rewriting(info := await self.info("persistence")):
            await self.db.connection.pause(POLL_S)
        return info
