"""Endings, spend and times by hour and day, read at a cost that does not grow with the runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from roundsman.core.values import as_datetime
from roundsman.core.views.trend import (
    Counts,
    Figures,
    Hours,
    Period,
    Share,
    Tally,
    Trend,
    rises,
    shares,
    tallies,
)
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.sockets import pairs
from roundsman.store.runs import PAGE
from roundsman.store.trends.buckets import name_of, read_counts, split

T = TypeVar("T")

BUCKETS_SUMMED = 8
"""How many buckets of every tenant's counts Redis sums at a time."""


@dataclass(frozen=True)
class Trends:
    db: Database

    async def read(self, period: str, *, tenant: str | None, agent: str | None) -> Trend:
        current = Period.parse(period, self.db.clock.now_ms())
        before = current.before
        steps = [*current.steps, *before.steps]
        buckets = [bucket for step in steps for bucket in split(step)]
        stored = await read_counts(self.db, buckets, tenant, agent)
        counts = {step: _sum(stored[bucket] for bucket in split(step)) for step in steps}
        totals = [_sum(counts[step] for step in each.steps) for each in (current, before)]
        figures = Figures.of(current.hours, totals[0]), Figures.of(before.hours, totals[1])
        since_ms = await self.db.call("GET", self.db.key("trend_since"))
        return Trend(
            step="hour" if current.step_hours == 1 else "day",
            current=figures[0],
            before=figures[1],
            steps=[Figures.of(step, counts[step]) for step in current.steps],
            steps_before=[Figures.of(step, counts[step]) for step in before.steps],
            rising=rises(*figures),
            agents=_by_agent(*totals),
            tenants=await self._by_tenant(current, agent) if tenant is None else [],
            counted_since=since_ms and as_datetime(int(since_ms)),
        )

    async def forget_name(self, tenant: str) -> None:
        """Leave a tenant's counts with no name."""
        await self.db.call("DEL", self.db.key("trend_name", scope_of(tenant)))

    async def _by_tenant(self, period: Period, agent: str | None) -> list[Share]:
        current = await self._tenants_tallies(period.hours, agent)
        before = await self._tenants_tallies(period.before.hours, agent)
        names: dict[str, str | None] = {}
        for scopes in _slices(list(current | before), PAGE):
            found = await self.db.call("MGET", *(self.db.key("trend_name", s) for s in scopes))
            names.update(zip(scopes, found, strict=True))
        return shares(current, before, names)

    async def _tenants_tallies(self, hours: Hours, agent: str | None) -> dict[str, Tally]:
        """By scope."""
        amounts = []
        keys = [self.db.key("trend_tenants", name_of(bucket)) for bucket in split(hours)]
        for some in _slices(keys, BUCKETS_SUMMED):
            summed = pairs(await self.db.call("ZUNION", len(some), *some, "WITHSCORES"))
            for member, amount in summed.items():
                scope, figure, its_agent, reason = member.split(SERIES_SEPARATOR)
                if agent in (None, its_agent):
                    amounts.append((scope, figure, reason, round(float(amount))))
        return tallies(amounts)


def _by_agent(*periods: Counts) -> list[Share]:
    current, before = (
        tallies((agent, figure, reason, n) for (figure, agent, reason), n in counts.items())
        for counts in periods
    )
    return shares(current, before, {agent: agent for agent in current | before})


def _sum(parts: Iterable[Counts]) -> Counts:
    total: Counts = Counter()
    for part in parts:
        total.update(part)
    return total


def _slices(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
