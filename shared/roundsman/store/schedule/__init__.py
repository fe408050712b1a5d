"""Who works on a run, and when."""

from dataclasses import dataclass

from roundsman.store.redis.database import Database
from roundsman.store.runs import as_header
from roundsman.store.runs.header import Cause, Lessee, LogItem, RoundMessage, RunHeader


@dataclass(frozen=True)
class Schedule:
    db: Database

    async def sweep(
        self, *, most: int, grace_ms: int, max_crashes: int, next_within_ms: int | None
    ) -> list[tuple[str, Cause]]:
        """If no sweep follows within `next_within_ms`, the store is taken to have stalled."""
        (to_end,) = await self.db.run(
            "sweep",
            most=most,
            grace_ms=grace_ms,
            max_crashes=max_crashes,
            next_within_ms=next_within_ms,
        )
        return [(run_id, cause) for run_id, cause in to_end]

    async def admit(self, *, most: int) -> tuple[list[RoundMessage], int | None]:
        """Return the messages to send, and when the next run falls due."""
        next_due_ms, messages = await self.db.run("admit", most=most)
        return [RoundMessage(*message) for message in messages], next_due_ms

    async def await_wake(self, seconds: float) -> None:
        await self.db.await_signal(self.db.key("wake"), seconds)

    async def lease(
        self,
        run_id: str,
        version: int,
        worker: Lessee,
        known_version: int = 1,
        presume_within_ms: int = 0,
    ) -> tuple[RunHeader, list[LogItem]] | None:
        """The header, with the new fencing token; and the records from the known one on, if few.

        None if the message is stale.
        """
        flat, records = await self.db.run(
            "lease",
            id=run_id,
            version=version,
            token=f"{version}.{self.db.random_hex(8)}",
            worker=worker,
            known=known_version,
            presume_within_ms=presume_within_ms,
        )
        return (
            (as_header(run_id, flat), [LogItem.read(*each) for each in records]) if flat else None
        )

    def presume(self, last: RunHeader, version: int, op: str, waited_ms: int) -> RunHeader:
        """What `lease` would answer after a round of ours, if nothing has happened since.

        A lease is presumed only once from each round, so its token needs nothing newly random.
        """
        token = f"{version}/{op}/{str(last.token)[-16:]}"
        moved_on = {"token": token, "version": version, "op": op, "waited_ms": waited_ms}
        return last.model_copy(update={**moved_on, "place": "sent", "lost_by": None, "crashes": 0})

    async def revoke(self, run_id: str) -> None:
        await self.db.run("revoke", id=run_id)

    async def due_runs(self) -> list[str]:
        """Every live run, and those that have ended but have a message, a cancel or an expiry."""
        return list(await self.db.connection.call("ZRANGE", self.db.key("due"), 0, -1))

    async def put_back(self, lease: RunHeader) -> None:
        await self.db.run("put_back", id=lease.id, token=lease.token)
