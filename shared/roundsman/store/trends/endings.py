"""The lists behind a trend's counts: every ending, and every resolution of a handoff."""

import re
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from roundsman.core.errors import Rejected
from roundsman.core.log.states import FAILURES, REASONS
from roundsman.core.moments import Moment, checked_moment
from roundsman.core.views.trend import DAY_HOURS, HOUR_MS, Hours
from roundsman.store.header import RunHeader
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.lists import Page
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.trends.buckets import name_of, read_counts, split

LISTED_DAYS = 31
ANY_FAILURE = "failure"

_CURSOR = re.compile(r"([0-9]{1,9})\.([0-9]{1,15})")

Matches = dict[str, int]
"""The fields of a bucket that a list is about, with their counts."""


class ListedEnding(NamedTuple):
    at_ms: int
    agent: str
    reason: str
    number: int
    """1 for a run's first ending."""
    ms: int
    resolution: str | None
    run: RunHeader | None
    """None if it has been erased."""
    cursor: str


class _Line(Reply):
    field: str
    line: str
    run: RunHeader | None = None

    def parsed(self, hour: int) -> ListedEnding:
        _, agent, reason = self.field.split(SERIES_SEPARATOR)
        position, _, number, ms_into_hour, ms, how = self.line.split(" ")
        at_ms, cursor = hour * HOUR_MS + int(ms_into_hour), f"{hour}.{position}"
        return ListedEnding(
            at_ms, agent, reason, int(number), int(ms), how or None, self.run, cursor
        )


@dataclass(frozen=True)
class Endings:
    db: Database

    @property
    def listed_hours(self) -> Hours:
        end = self.db.clock.now_ms() // HOUR_MS + 1
        return Hours(end - LISTED_DAYS * DAY_HOURS, end)

    def matching(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        reason: str | None = None,
        resolved: bool = False,
    ) -> "EndingList":
        """`since` and `until` are widened to whole hours. `reason` may also be `failure`."""
        if reason not in (None, ANY_FAILURE, *REASONS):
            known = ", ".join((*REASONS, ANY_FAILURE))
            raise Rejected("invalid_filter", f"The reason must be one of: {known}.")
        listed = self.listed_hours
        asked = Hours.around(
            0 if since is None else checked_moment(since, "since"),
            listed.end * HOUR_MS if until is None else checked_moment(until, "until"),
        )
        hours = Hours(max(asked.first, listed.first), min(asked.end, listed.end))
        reasons = FAILURES if reason == ANY_FAILURE else [reason] if reason else REASONS
        kind = "resolved" if resolved else "ended"
        return EndingList(self.db, hours, tenant, agent, kind, reasons)


@dataclass(frozen=True)
class EndingList:
    db: Database
    hours: Hours
    tenant: str | None
    agent: str | None
    kind: str
    reasons: Collection[str]

    async def count(self) -> int:
        buckets = await self._matches(list(split(self.hours)))
        return sum(sum(matches.values()) for matches in buckets.values())

    async def page(self, *, cursor: str | None = None, limit: int = 50) -> Page[ListedEnding]:
        """Newest first."""
        last_hour, below = _parse(cursor) if cursor else (self.hours.end, None)
        found: list[ListedEnding] = []
        left = Hours(self.hours.first, min(self.hours.end, last_hour + 1))
        async with aclosing(self._hours_with_matches(left)) as hours:
            async for hour, matches in hours:
                lines = await self.db.run(
                    "trends/read_lines",
                    list[_Line],
                    bucket=f"{scope_of(self.tenant)}:{name_of(hour)}",
                    fields=list(matches),
                    below=below if hour.first == last_hour else None,
                    most=limit + 1 - len(found),
                )
                found += (line.parsed(hour.first) for line in lines)
                if len(found) > limit:
                    return Page(found[:limit], found[limit - 1].cursor)
        return Page(found, None)

    async def _hours_with_matches(self, span: Hours) -> AsyncGenerator[tuple[Hours, Matches], None]:
        """Newest first. A day's hours are read only if the day has a match."""
        for bucket, matches in reversed((await self._matches(list(split(span)))).items()):
            hours = [Hours(hour, hour + 1) for hour in range(*bucket)]
            within = {bucket: matches} if len(hours) == 1 else await self._matches(hours)
            for hour in reversed(within.items()):
                yield hour

    async def _matches(self, buckets: list[Hours]) -> dict[Hours, Matches]:
        """For those of the buckets that have any."""
        found: dict[Hours, Matches] = {}
        stored = await read_counts(self.db, buckets, self.tenant, self.agent)
        for bucket, counts in stored.items():
            for series, count in counts.items():
                if series[0] == self.kind and series[2] in self.reasons:
                    found.setdefault(bucket, {})[SERIES_SEPARATOR.join(series)] = count
        return found


def _parse(cursor: str) -> tuple[int, int]:
    if not (match := _CURSOR.fullmatch(cursor)):
        raise Rejected("invalid_cursor", f"{cursor!r} is not the cursor of a page.")
    return int(match[1]), int(match[2])
