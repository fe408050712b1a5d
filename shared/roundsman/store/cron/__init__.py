"""Cron schedules: their progress, their pauses, and the runs that they start."""

import re
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Literal

from pydantic import Field

from roundsman.core.errors import Rejected
from roundsman.core.log import JobSubmitted, Record
from roundsman.core.schedules import ON_TIME_S, Plan, ScheduleSpec
from roundsman.core.values import Json, digest
from roundsman.core.views.snapshot import IdempotencyKey, LogLine, RunCopy
from roundsman.store.formats import parse
from roundsman.store.header import NewRun
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.redis.server import Server

PAGE = 100
OWN_TAGS = ("schedule", "scheduled_for")
"""The tags that say which schedule started a run, and for what time."""

Problem = Literal["no_worker", "queue_full", "store_full"]

_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}:[A-Za-z0-9_.-]{1,64}")


class _Schedule(Reply):
    id: str
    agent: str
    name: str
    spec_json: str = Field(alias="spec")
    after_ms: int = Field(alias="after")
    """Its firings after this time are still to be dealt with."""

    @cached_property
    def spec(self) -> ScheduleSpec:
        return parse(ScheduleSpec, self.spec_json)

    def job(self, run_id: str, at_ms: int) -> JobSubmitted:
        own = self.id, self.spec.local(at_ms).isoformat(timespec="seconds")
        tags = self.spec.job.get("tags", {}) | dict(zip(OWN_TAGS, own, strict=True))
        return JobSubmitted.model_validate(self.spec.job | {"run_id": run_id, "tags": tags})


class StoredSchedule(_Schedule):
    """cron/schedules.lua describes the fields."""

    problem: Problem | None = None
    paused_by: str | None = None
    paused_ms: int | None = Field(None, alias="paused_at")
    last_run: str | None = None
    last_ms: int | None = Field(None, alias="last_at")
    skipped: int = 0
    missed: int = 0


class DueSchedule(_Schedule):
    created_ms: int = Field(alias="created")
    done_ms: int = Field(alias="done")
    now_ms: int = Field(alias="now")

    def run_id(self, fire_ms: int) -> str:
        """A firing that Redis lost is made again as the same run, with the same keys for tools."""
        return f"run_{digest([self.id, self.created_ms, fire_ms])[:20]}"


class Taken(Reply):
    due: list[DueSchedule]
    next_due_ms: int | None = None


class Fired(Reply):
    outcome: Literal[
        "started", "repeated", "skipped", "idle", "stale", "missing", "queue_full", "store_full"
    ]
    run_id: str = ""
    """The run that was started, now or before. If it was skipped, the one that has not ended."""


def no_such_schedule(id: str) -> Rejected:
    return Rejected("no_such_schedule", f"There is no schedule {id!r:.140}. An id is AGENT:NAME.")


@dataclass(frozen=True)
class Cron:
    db: Database

    async def all(self, agent: str | None = None) -> list[StoredSchedule]:
        listed = await self.db.call("ZRANGE", self.db.key("schedules"), 0, -1)
        ids = sorted(id for id in listed if agent in (None, id.partition(":")[0]))
        pages = [await self._read(ids[i : i + PAGE]) for i in range(0, len(ids), PAGE)]
        return [schedule for page in pages for schedule in page]

    async def get(self, id: str) -> StoredSchedule:
        for schedule in await self._read([_checked(id)]):
            return schedule
        raise no_such_schedule(id)

    async def _read(self, ids: list[str]) -> list[StoredSchedule]:
        return await self.db.run("cron/read", list[StoredSchedule], ids=ids)

    async def set_paused(self, id: str, by: str | None) -> None:
        """Pause it in that name, or with None resume it."""
        if not await self.db.run("cron/pause", bool, durable=True, id=_checked(id), by=by):
            raise no_such_schedule(id)

    async def skip_to_now(self) -> None:
        """For a store that was restored from a backup, whose firings since may have been made."""
        await self.db.run("cron/skip_to_now", NoneType, durable=True)

    async def take_due(self, most: int) -> Taken:
        return await self.db.run("cron/take_due", Taken, most=most)

    async def carry_out(self, due: DueSchedule, plan: Plan) -> Fired:
        """It is `stale` if the schedule has moved on or changed since it was taken."""
        steps = {
            "done_before": due.done_ms,
            "expires": due.now_ms + ON_TIME_S * 1000,
            "fire": plan.fire_ms or False,
            "missed": plan.missed,
            "done": plan.done_ms,
            "next": plan.next_ms or False,
        }
        job = due.job(due.run_id(plan.fire_ms), plan.fire_ms) if plan.fire_ms else None
        return await self._fire(due, job, plan=steps)

    async def fire_now(self, schedule: StoredSchedule, run_id: str, key: str | None) -> Fired:
        job, claim = schedule.job(run_id, self.db.clock.now_ms()), None
        if key is not None:
            claim = IdempotencyKey(
                key=digest([job.tenant, schedule.id, key]), job=digest(schedule.id)
            )
        return await self._fire(schedule, job, claim=claim)

    async def _fire(
        self,
        schedule: _Schedule,
        job: JobSubmitted | None,
        *,
        plan: Json = None,
        claim: IdempotencyKey | None = None,
    ) -> Fired:
        new, is_full = None, False
        if job:
            first = LogLine(version=1, record=Record(entries=((self.db.clock.now_ms(), job),)))
            new = NewRun(RunCopy(lines=[first], files={}, claim=claim))
            is_full = not (await Server(self.db).check_for_submit()).is_below_watermark()
        return await self.db.run(
            "cron/fire",
            Fired,
            schedule.spec_json,
            *(new.content if new else ()),
            # If Redis loses a planned firing, the schedule is still due, and fires again.
            durable=plan is None,
            id=schedule.id,
            plan=plan,
            run=new and new.args,
            op=self.db.random_hex(4),
            may_overlap=schedule.spec.overlap == "allow",
            is_full=is_full,
        )


def _checked(id: str) -> str:
    """Ids come from outside, and Lua cannot read every text."""
    if isinstance(id, str) and _ID.fullmatch(id):
        return id
    raise no_such_schedule(id)
