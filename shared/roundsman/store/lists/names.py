"""The tenants, agents and tags that runs have. No read takes longer as more runs are stored."""

from dataclasses import dataclass

from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database

SCANNED_AT_ONCE = 1000


@dataclass(frozen=True)
class Names:
    db: Database

    async def has_runs(self, tenant: str) -> bool:
        lists = (self.db.key(name, f"{scope_of(tenant)}:all") for name in ("runs", "archived_runs"))
        return bool(await self.db.call("EXISTS", *lists))

    async def tenants(self, most: int) -> list[str]:
        """The tenants that have had a run. If there are more than `most`, it is any of them."""
        found: set[str] = set()
        cursor, index, count = 0, self.db.key("scopes"), min(most, SCANNED_AT_ONCE)
        while len(found) < most:
            cursor, flat = await self.db.call("HSCAN", index, cursor, "COUNT", count)
            found.update(flat[::2])
            if not int(cursor):
                break
        return sorted(found)[:most]

    async def agents(self, tenant: str | None) -> list[str]:
        """The agents that have a run of that tenant, or of any."""
        return sorted(await self.db.run("lists/read_agents", set[str], scope=scope_of(tenant)))

    async def tags_with(self, values: list[str]) -> list[tuple[str, str]]:
        """The tags, of any tenant, that have one of those values."""
        return await self.db.run("lists/read_tags", list[tuple[str, str]], values=values)
