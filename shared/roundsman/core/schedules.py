"""Schedules: when each one fires, and what to do about the firings that are due."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import Field

from roundsman.core.values import FORMAT, Data, Json, as_datetime, digest

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["skip", "allow"]

DAY_S = 86_400
ON_TIME_S = 60
"""A firing that starts within this long is not a missed one."""
MOST_COUNTED = 1000
"""Missed firings are counted one by one, so a longer series counts as this many."""


class Timing(Data):
    """When a schedule fires."""

    format: int = FORMAT
    cron: str
    tz: str
    missed: Missed
    catch_up_s: Annotated[float, Field(ge=ON_TIME_S, le=366 * DAY_S)]
    overlap: Overlap

    @property
    def in_words(self) -> str:
        """Its times, as in `At 07:00 on Monday through Friday`."""
        return CronSim(self.cron, as_datetime(0)).explain()

    @property
    def most_late_ms(self) -> int:
        """How long after its time a firing may still start a run."""
        return round(1000 * (ON_TIME_S if self.missed == "skip" else self.catch_up_s))

    def local(self, at_ms: int) -> datetime:
        return as_datetime(at_ms).astimezone(ZoneInfo(self.tz))

    def firings(self, after_ms: int) -> Iterator[int]:
        """Each firing after that time. Daylight saving is handled as by Debian's cron."""
        # cronsim does so only for five fields, so it gives the minutes and we add the seconds.
        start = self.local(after_ms - 60_000)
        seconds = sorted(CronSim(self.cron, start).seconds)
        for minute in CronSim(" ".join(self.cron.split()[-5:]), start):
            for second in seconds:
                # In an hour that repeats, cronsim may name the first pass, which is over.
                if (at_ms := (round(minute.timestamp()) + second) * 1000) > after_ms:
                    yield (after_ms := at_ms)

    def next_firing(self, after_ms: int) -> int | None:
        return next(self.firings(after_ms), None)


class ScheduleSpec(Timing):
    """A `Schedule` as workers publish it."""

    name: str | None
    job: dict[str, Json]
    """The fields of the `JobSubmitted` with which each of its runs begins."""

    @property
    def timing_digest(self) -> str:
        return digest([self.job["tenant"], self.cron, self.tz])

    @property
    def job_digest(self) -> str:
        return digest([self.job.get(name) for name in ("tenant", "prompt", "data", "tags")])


class Plan(NamedTuple):
    """What to do about a schedule now."""

    fire_ms: int | None
    """The firing to start a run for, if any."""
    missed: int
    """How many earlier firings get no run."""
    done_ms: int
    """No firing up to this time is left to deal with afterwards."""
    next_ms: int | None


def plan(timing: Timing, after_ms: int, now_ms: int) -> Plan:
    """Deal with the firings after `after_ms`, by the schedule's rule for missed ones."""
    since_ms = max(after_ms, now_ms - timing.most_late_ms)
    if timing.missed == "all":
        fire_ms = next(_between(timing, since_ms, now_ms), None)
    else:
        fire_ms = _latest(timing, since_ms, now_ms)
    passed_over = _between(timing, after_ms, fire_ms - 1 if fire_ms else now_ms)
    missed = len(list(islice(passed_over, MOST_COUNTED)))
    done_ms = fire_ms or max(after_ms, now_ms)
    return Plan(fire_ms, missed, done_ms, timing.next_firing(done_ms))


def _between(timing: Timing, after_ms: int, until_ms: int) -> Iterator[int]:
    return takewhile(lambda at_ms: at_ms <= until_ms, timing.firings(after_ms))


def _latest(timing: Timing, after_ms: int, until_ms: int) -> int | None:
    """It looks back further each time, so that a long outage costs little more than a short one."""
    start_ms, span_ms = until_ms, ON_TIME_S * 1000
    while start_ms > after_ms:
        start_ms, span_ms = max(after_ms, until_ms - span_ms), span_ms * 8
        if latest_ms := max(_between(timing, start_ms, until_ms), default=None):
            return latest_ms
    return None
