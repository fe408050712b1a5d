"""A period's endings, spend and times, against the period before, and what is rising."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple, Self

from roundsman.core.errors import Rejected
from roundsman.core.log.states import FAILURES, REASONS
from roundsman.core.money import in_usd
from roundsman.core.values import Data, as_datetime
from roundsman.core.views.metrics import Series

HOUR_MS = 3_600_000
DAY_HOURS = 24
MOST_STEPS = {"h": 72, "d": 30}

RISE = 1.25
"""A figure is rising once it is this many times what it was, and has gained the least below."""
LEAST_ENDINGS, LEAST_USD, LEAST_SECONDS = 3, 0.01, 1

Counts = Counter[Series]
"""Totals by (figure, agent, reason). The figures are `ended` and `resolved`, which have a reason,
and `ended_ms`, `resolved_ms` and `micros`, whose reason is empty."""

_PERIOD = re.compile(r"([1-9][0-9]?)([hd])")


class Hours(NamedTuple):
    """A span of whole hours, numbered from 1970. It does not include `end`."""

    first: int
    end: int

    @classmethod
    def around(cls, since_ms: int, until_ms: int) -> Self:
        return cls(since_ms // HOUR_MS, -(-until_ms // HOUR_MS))

    @property
    def since(self) -> datetime:
        return as_datetime(self.first * HOUR_MS)

    @property
    def until(self) -> datetime:
        return as_datetime(self.end * HOUR_MS)


class Period(NamedTuple):
    """The last few hours or UTC days, with the one that is under way."""

    length: int
    step_hours: int
    this_hour: int

    @classmethod
    def parse(cls, text: str, now_ms: int) -> Self:
        match = _PERIOD.fullmatch(text) if isinstance(text, str) else None
        if not match or int(match[1]) > MOST_STEPS[match[2]]:
            choices = " or ".join(f"1{unit} to {most}{unit}" for unit, most in MOST_STEPS.items())
            raise Rejected("invalid_period", f"The period must be {choices}, such as 24h or 7d.")
        return cls(int(match[1]), DAY_HOURS if match[2] == "d" else 1, now_ms // HOUR_MS)

    @property
    def before(self) -> Self:
        """It ends at the same hour of its last day, or a morning would always look like a fall."""
        return self._replace(this_hour=self.this_hour - self.length * self.step_hours)

    @property
    def hours(self) -> Hours:
        first_step = self.this_hour // self.step_hours - self.length + 1
        return Hours(first_step * self.step_hours, self.this_hour + 1)

    @property
    def steps(self) -> list[Hours]:
        first, end = self.hours
        starts = range(first, end, self.step_hours)
        return [Hours(start, min(start + self.step_hours, end)) for start in starts]


class Tally(Data):
    endings: int
    failures: int
    """The endings that are neither `completed` nor `end_turn`."""
    usd: float


class Figures(Tally):
    """What happened from `since` until just before `until`."""

    since: datetime
    until: datetime
    by_reason: dict[str, int]
    mean_seconds: float | None
    """The time that runs had used when they ended, as `max_seconds` counts it."""
    resolved: int
    """How many handoffs were closed, in any way."""
    mean_seconds_to_resolve: float | None

    @classmethod
    def of(cls, hours: Hours, counts: Counts) -> Self:
        totals: Counter[str] = Counter()
        endings: Counter[str] = Counter()
        for (figure, _, reason), amount in counts.items():
            totals[figure] += amount
            if figure == "ended":
                endings[reason] += amount

        def mean_seconds(figure: str) -> float | None:
            count = totals[figure]
            return round(totals[f"{figure}_ms"] / count / 1000, 3) if count else None

        return cls(
            since=hours.since,
            until=hours.until,
            endings=totals["ended"],
            failures=sum(endings[reason] for reason in FAILURES),
            by_reason={reason: endings[reason] for reason in REASONS if endings[reason]},
            usd=in_usd(totals["micros"]),
            mean_seconds=mean_seconds("ended"),
            resolved=totals["resolved"],
            mean_seconds_to_resolve=mean_seconds("resolved"),
        )


class Share(Data):
    """One agent's or one tenant's part of both periods."""

    name: str | None
    """None for a tenant that was erased."""
    current: Tally
    before: Tally


class Rise(Data):
    figure: str
    """A failure's reason, `usd`, `mean_seconds` or `mean_seconds_to_resolve`."""
    current: float
    before: float


class Trend(Data):
    step: Literal["hour", "day"]
    current: Figures
    before: Figures
    steps: list[Figures]
    """Each hour or day of the current period, oldest first."""
    steps_before: list[Figures]
    rising: list[Rise]
    """Reasons come first, the one with the largest gain at their head."""
    agents: list[Share]
    """The largest spender first."""
    tenants: list[Share]
    """Likewise. It is empty if the trend is one tenant's."""
    counted_since: datetime | None
    """When the fleet first counted by the hour. What came before is only in `usage`."""


def rises(current: Figures, before: Figures) -> list[Rise]:
    reasons = [
        Rise(figure=reason, current=count, before=before.by_reason.get(reason, 0))
        for reason, count in current.by_reason.items()
        if reason in FAILURES and _has_risen(count, before.by_reason.get(reason, 0), LEAST_ENDINGS)
    ]
    reasons.sort(key=lambda rise: rise.before - rise.current)
    return [*reasons, *_other_rises(current, before)]


def _other_rises(current: Figures, before: Figures) -> Iterator[Rise]:
    if _has_risen(current.usd, before.usd, LEAST_USD):
        yield Rise(figure="usd", current=current.usd, before=before.usd)
    for figure, samples in (
        ("mean_seconds", min(current.endings, before.endings)),
        ("mean_seconds_to_resolve", min(current.resolved, before.resolved)),
    ):
        mean, mean_before = getattr(current, figure), getattr(before, figure)
        if samples >= LEAST_ENDINGS and _has_risen(mean, mean_before, LEAST_SECONDS):
            yield Rise(figure=figure, current=mean, before=mean_before)


def _has_risen(current: float, before: float, least: float) -> bool:
    return current >= before * RISE and current - before >= least


def tallies(amounts: Iterable[tuple[str, str, str, int]]) -> dict[str, Tally]:
    """Sum amounts for each owner. Each is given as (owner, figure, reason, amount)."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for owner, figure, reason, amount in amounts:
        sums[owner][figure] += amount
        if figure == "ended" and reason in FAILURES:
            sums[owner]["failed"] += amount
    return {
        owner: Tally(endings=its["ended"], failures=its["failed"], usd=in_usd(its["micros"]))
        for owner, its in sums.items()
    }


def shares(
    current: Mapping[str, Tally], before: Mapping[str, Tally], names: Mapping[str, str | None]
) -> list[Share]:
    """A share for each owner that `names` has."""
    nothing = Tally(endings=0, failures=0, usd=0)
    found = [
        Share(name=name, current=current.get(owner, nothing), before=before.get(owner, nothing))
        for owner, name in names.items()
    ]
    return sorted(found, key=lambda s: (-s.current.usd, -s.current.endings, s.name or ""))
