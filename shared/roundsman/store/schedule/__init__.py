"""Who works on a run, and when: admission, leases and timers."""

from dataclasses import dataclass
from types import NoneType
from typing import Literal, NamedTuple

from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.runs import LogItem

Cause = Literal["cancel", "ended", "deadline", "crashes", "gone"]
"""Why a run that no worker holds needs a new record from the dispatcher."""


class RoundMessage(NamedTuple):
    """The body of a Celery task: "look at this run, at this version"."""

    run_id: str
    version: int
    queue: str


class Admitted(Reply):
    messages: list[RoundMessage]
    next_due_ms: int | None = None


class Leased(Reply):
    header: RunHeader | None = None
    """It holds the new fencing token. None if the message was late or doubled."""
    records: tuple[LogItem, ...] = ()
    """From the known version on, if there are few."""


@dataclass(frozen=True)
class Schedule:
    db: Database

    async def sweep(
        self, *, most: int, grace_ms: int, max_crashes: int, next_within_ms: int | None
    ) -> list[tuple[str, Cause]]:
        """If no sweep follows within `next_within_ms`, Redis is taken to have stalled."""
        return await self.db.run(
            "schedule/sweep",
            list[tuple[str, Cause]],
            most=most,
            grace_ms=grace_ms,
            max_crashes=max_crashes,
            next_within_ms=next_within_ms,
        )

    async def admit(self, *, most: int) -> Admitted:
        return await self.db.run("schedule/admit", Admitted, most=most)

    async def await_wake(self, seconds: float) -> None:
        await self.db.await_signal(self.db.key("wake"), seconds)

    async def lease(
        self, run_id: str, version: int, worker: str, lease_ms: int, known_version: int = 1
    ) -> Leased:
        return await self.db.run(
            "schedule/lease",
            Leased,
            id=run_id,
            version=version,
            token=f"{version}.{self.db.random_hex(8)}",
            worker=worker,
            lease_ms=lease_ms,
            known=known_version,
        )

    async def put_back(self, lease: RunHeader) -> None:
        await self.db.run("schedule/put_back", NoneType, id=lease.id, token=lease.token)

    async def revoke(self, run_id: str) -> None:
        await self.db.run("schedule/revoke", NoneType, id=run_id)

    async def due_runs(self) -> list[str]:
        """Every live run, and those that have ended but have a message, a cancel or an expiry."""
        return list(await self.db.call("ZRANGE", self.db.key("due"), 0, -1))
