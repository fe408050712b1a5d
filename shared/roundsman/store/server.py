"""What the Redis server says of itself, and whether the promises can hold on it."""

from dataclasses import dataclass
from typing import NamedTuple

from roundsman.core.errors import Rejected, SetupError
from roundsman.store.link import Link

OLDEST_REDIS = 7


class Memory(NamedTuple):
    """In bytes."""

    used: int
    limit: int
    """`maxmemory`, or 0 if there is none."""


@dataclass(frozen=True)
class Server:
    link: Link

    async def check(self) -> None:
        """Refuse a server on which the promises cannot hold, as a process starts."""
        try:
            await self.check_for_submit()
        except Rejected as refusal:
            raise SetupError(refusal.message) from None

    async def check_for_submit(self) -> Memory:
        """The same before a job is stored, which raises `Rejected`."""
        info = await self.link.info()
        version = info.get("redis_version", str(OLDEST_REDIS))
        if int(version.partition(".")[0]) < OLDEST_REDIS:
            raise SetupError(f"Redis {version} is too old: use Redis {OLDEST_REDIS} or Valkey.")
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            message = f"Redis may evict runs (maxmemory-policy is {policy}): set it to noeviction."
            raise Rejected("store_evicts", message)
        return _memory(info)

    async def memory(self) -> Memory:
        return _memory(await self.link.info("memory"))


def _memory(info: dict[str, str]) -> Memory:
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    return Memory(used, int(info.get("maxmemory", 0)))
