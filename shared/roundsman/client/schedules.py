"""The client's methods for schedules: list, pause, resume and fire them."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from roundsman.client.handle import ANONYMOUS, AsyncRunHandle
from roundsman.core.errors import Rejected
from roundsman.core.rules.handoffs import checked_name
from roundsman.core.schedules import Missed, Overlap
from roundsman.core.values import as_datetime
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.cron import Problem, StoredSchedule, no_such_schedule
from roundsman.store.store import Store

PROBLEMS: dict[Problem, str] = {
    "no_worker": "No live worker serves its agent.",
    "queue_full": "Its tenant has as many runs queued as its cap allows.",
    "store_full": "Redis is nearly full, and the rest is kept for accepted runs.",
}


class ScheduleInfo(BaseModel):
    """A schedule, and how it is going."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    id: str
    """`AGENT:NAME`."""
    agent: str
    name: str
    tenant: str
    cron: str
    tz: str
    description: str
    """Its times, in words."""
    prompt: str
    missed: Missed
    catch_up_s: float
    overlap: Overlap
    state: Literal["active", "paused", "blocked"]
    """It is blocked while it has a `problem`."""
    paused: bool
    paused_by: str | None
    paused_at: datetime | None
    next_at: datetime | None
    """In its time zone. None while it is paused, and in the past while a firing is held up."""
    last_run_id: str | None
    last_fired_at: datetime | None
    firings_skipped: int
    """How many came while its last run had not ended."""
    firings_missed: int
    """How many an outage held up, and then got no run."""
    problem: str | None
    """Why it cannot start a run now."""

    @classmethod
    def of(cls, stored: StoredSchedule) -> Self:
        spec = stored.spec
        next_ms = None if stored.paused_by else spec.next_firing(stored.after_ms)
        return cls(
            **spec.model_dump(include=cls.model_fields.keys() - {"name"}),
            id=stored.id,
            agent=stored.agent,
            name=stored.name,
            tenant=spec.job["tenant"],
            prompt=spec.job["prompt"],
            description=spec.in_words,
            state="paused" if stored.paused_by else "blocked" if stored.problem else "active",
            paused=stored.paused_by is not None,
            paused_by=stored.paused_by,
            paused_at=as_datetime(stored.paused_ms) if stored.paused_ms else None,
            next_at=spec.local(next_ms) if next_ms else None,
            last_run_id=stored.last_run,
            last_fired_at=as_datetime(stored.last_ms) if stored.last_ms else None,
            firings_skipped=stored.skipped,
            firings_missed=stored.missed,
            problem=stored.problem and PROBLEMS[stored.problem],
        )


class ScheduleClient:
    _store: Store
    _scrubber: Scrubber

    async def schedules(
        self, *, agent: str | None = None, tenant: str | None = None
    ) -> list[ScheduleInfo]:
        """The schedules that match, by id."""
        stored = await self._store.cron.all(agent)
        return [
            ScheduleInfo.of(each) for each in stored if tenant in (None, each.spec.job["tenant"])
        ]

    async def schedule(self, id: str) -> ScheduleInfo:
        return ScheduleInfo.of(await self._store.cron.get(id))

    async def pause_schedule(self, id: str, *, by: str = ANONYMOUS) -> ScheduleInfo:
        """Start no more of its runs until it is resumed. Those that have begun go on."""
        await self._store.cron.set_paused(id, self._scrubber.text(checked_name(by)))
        return await self.schedule(id)

    async def resume_schedule(self, id: str) -> ScheduleInfo:
        """Go on from its next firing. Those that fell in the pause get no run."""
        await self._store.cron.set_paused(id, None)
        return await self.schedule(id)

    async def fire_schedule(self, id: str, *, idempotency_key: str | None = None) -> AsyncRunHandle:
        """Start one of its runs now, even if it is paused. Its rule for overlap applies."""
        if idempotency_key is not None and not (
            isinstance(idempotency_key, str) and idempotency_key
        ):
            raise Rejected("invalid_key", "The idempotency key must be text, and not empty.")
        store = self._store
        stored = await store.cron.get(id)
        fired = await store.cron.fire_now(stored, store.runs.new_id(), idempotency_key)
        match fired.outcome:
            case "missing":
                raise no_such_schedule(id)
            case "skipped":
                why = f"The last run of {id}, {fired.run_id}, has not ended: wait, or cancel it."
                raise Rejected("still_running", why)
            case "queue_full" | "store_full":
                raise Rejected(fired.outcome, f"{id} cannot fire. {PROBLEMS[fired.outcome]}")
        return AsyncRunHandle(store, fired.run_id, self._scrubber)
