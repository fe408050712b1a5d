"""Permits bound how many calls of a tool the fleet has under way. permits.lua has the rules."""

from dataclasses import dataclass
from types import NoneType
from typing import Literal, NamedTuple

from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply

Outcome = Literal["ok", "full", "fenced"]


class Permit(NamedTuple):
    tool: str
    id: str


class _Acquired(Reply):
    outcome: Outcome


@dataclass(frozen=True)
class Permits:
    db: Database

    async def acquire(
        self,
        permit: Permit,
        lease: RunHeader,
        version: int,
        *,
        limit: int,
        waits: bool,
        for_task: bool = False,
    ) -> Outcome:
        """If none is free and the run `waits`, it joins the line, and is woken in its turn."""
        acquired = await self.db.run(
            "permits/acquire",
            _Acquired,
            id=lease.id,
            token=lease.token,
            version=version,
            tool=permit.tool,
            permit=permit.id,
            limit=limit,
            waits=waits,
            for_task=for_task,
        )
        return acquired.outcome

    async def release(self, permit: Permit) -> None:
        """Durable, or a failover could leave the permit held for as long as its worker lives."""
        await self.db.run(
            "permits/release", NoneType, durable=True, tool=permit.tool, permit=permit.id
        )
