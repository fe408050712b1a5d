"""What lets a chat protocol name a run by its own thread id, and repeat a request."""

from dataclasses import dataclass

from roundsman.core.values import FORMAT, digest
from roundsman.store.header import RunHeader
from roundsman.store.runs import Runs

REMEMBERED_S = 86_400


def thread_key(agent: str, thread_id: str) -> str:
    """The idempotency key of the thread's job. So a thread lasts as long as its run does."""
    return f"thread:{digest([agent, thread_id])}"


@dataclass(frozen=True)
class Threads:
    runs: Runs

    async def find(self, tenant: str, agent: str, thread_id: str) -> RunHeader | None:
        db, key = self.runs.db, digest([tenant, thread_key(agent, thread_id)])
        run_id = await db.call("HGET", db.key("idempotency", key), "run")
        return next(iter(await self.runs.headers([run_id])), None) if run_id else None

    async def first_seen_at(self, run: RunHeader, request: object) -> int:
        """The run's version when this request first came, which may be now."""
        db = self.runs.db
        key = db.key("idempotency", digest([run.id, run.serial, request]))
        await db.call("SET", key, f"{FORMAT}:{run.version}", "NX", "EX", REMEMBERED_S)
        stored = await db.call("GET", key)
        return min(int(stored.partition(":")[2]), run.version) if stored else run.version
