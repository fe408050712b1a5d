"""What the Redis server says of itself, and whether the promises can hold on it."""

from dataclasses import dataclass
from typing import NamedTuple

from redis import ResponseError

from roundsman.core.errors import Rejected, SetupError, StoreUnavailable
from roundsman.store.redis import durability
from roundsman.store.redis.database import Database
from roundsman.store.redis.durability import Info

OLDEST_REDIS = 7
FIRST_FILE_POLL_S = 0.1


class Memory(NamedTuple):
    """In bytes."""

    used: int
    limit: int
    """`maxmemory`, or 0 if there is none or the server does not say."""

    @classmethod
    def of(cls, info: Info) -> "Memory":
        used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
        return cls(used, int(info.get("maxmemory", 0)))


@dataclass(frozen=True)
class Server:
    db: Database

    async def check(self) -> None:
        """Refuse a server on which the promises cannot hold, as a process starts."""
        try:
            await self._checked_info()
        except Rejected as refusal:
            raise SetupError(refusal.message) from None

    async def check_for_submit(self) -> Memory:
        """The same before a job is stored, which raises `Rejected`."""
        info = await self._checked_info()
        if self.db.checks_durability:
            if failure := durability.file_failure(info):
                raise StoreUnavailable(failure)
            await self._await_first_file(info)
        return Memory.of(info)

    async def memory(self) -> Memory:
        return Memory.of(await self.info("memory"))

    async def info(self, *sections: str) -> Info:
        """Empty if the user may not ask."""
        try:
            return await self.db.info(*sections)
        except SetupError as error:
            if "'info'" not in str(error):
                raise
        except ResponseError as error:
            if not durability.is_denial(error):
                raise
        return {}

    async def _checked_info(self) -> Info:
        info = await self.info()
        version = info.get(
            "redis_version", str(OLDEST_REDIS)
        )  # an older one runs no script of ours
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise SetupError(f"Redis {version} is too old: use Redis {OLDEST_REDIS} or Valkey.")
        if (policy := info.get("maxmemory_policy")) not in ("noeviction", None):
            message = f"Redis may evict runs (maxmemory-policy is {policy}): set it to noeviction."
            raise Rejected("store_evicts", message)
        if self.db.checks_durability:
            refusal = durability.file_refusal(info) if policy else durability.NOT_REPORTED
            if refusal:
                raise Rejected("store_not_durable", refusal)
        return info

    async def _await_first_file(self, info: Info) -> None:
        polls = 0
        while durability.is_first_file(info):
            if (polls := polls + 1) * FIRST_FILE_POLL_S > durability.PATIENCE_S:
                raise StoreUnavailable(durability.FIRST_FILE)
            await self.db.connection.pause(FIRST_FILE_POLL_S)
            info = await self.info("persistence")
