"""Endings and spend, by month, tenant and agent. Each commit adds to these totals."""

import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass

from roundsman.core.errors import Rejected
from roundsman.core.money import in_usd
from roundsman.core.values import Data
from roundsman.core.views.metrics import Series
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.sockets import pairs
from roundsman.store.runs import PAGE

MONTH = re.compile(r"[0-9]{4}-(0[1-9]|1[0-2])")

Account = tuple[str, str]
"""A month and a tenant."""


class UsageRow(Data):
    tenant: str
    agent: str
    endings: dict[str, int]
    """By reason."""
    resolutions: dict[str, dict[str, int]]
    """By reason, then by how the handoff was resolved."""
    rounds: int
    usd: float
    model_usd: float
    tool_usd: float
    retry_usd: float
    tokens: dict[str, int]


@dataclass(frozen=True)
class UsageTotals:
    db: Database

    async def rows(
        self, *, tenant: str | None = None, agent: str | None = None, month: str | None = None
    ) -> list[UsageRow]:
        """For one UTC month, as in 2026-12, or for all time."""
        if month is not None and not MONTH.fullmatch(month):
            raise Rejected("invalid_month", f"{month!r} is not a month: write it as 2026-12.")
        totals: dict[tuple[str, str], Counter[Series]] = defaultdict(Counter)
        async for name, stored in self._totals(await self._accounts(tenant, month)):
            for series, total in stored.items():
                counter, its_agent, *labels = series.split(SERIES_SEPARATOR)
                if agent in (None, its_agent):
                    totals[name, its_agent][counter, *labels] += int(total)
        return [_row(*whose, totals[whose]) for whose in sorted(totals)]

    async def _accounts(self, tenant: str | None, month: str | None) -> list[Account]:
        call, key = self.db.call, self.db.key
        months = [month] if month else await call("SMEMBERS", key("months"))
        if tenant is not None:
            return [(each, tenant) for each in months]
        return [(m, name) for m in months for name in await call("SMEMBERS", key("spenders", m))]

    async def _totals(self, accounts: list[Account]) -> AsyncIterator[tuple[str, dict[str, str]]]:
        """A page at a time, so that Redis is never held for long."""
        for start in range(0, len(accounts), PAGE):
            page = accounts[start : start + PAGE]
            names = [f"{month}:{scope_of(tenant)}" for month, tenant in page]
            hashes = await self.db.run("tenants/read_usage", list[list[str]], names=names)
            for (_, tenant), flat in zip(page, hashes, strict=True):
                yield tenant, pairs(flat)


def _row(tenant: str, agent: str, totals: Counter[Series]) -> UsageRow:
    def of(counter: str) -> dict[Series, int]:
        return {series[1:]: n for series, n in sorted(totals.items()) if series[0] == counter}

    resolutions: dict[str, dict[str, int]] = defaultdict(dict)
    for (reason, resolution), count in of("handoffs_resolved").items():
        resolutions[reason][resolution] = count
    return UsageRow(
        tenant=tenant,
        agent=agent,
        endings={reason: count for (reason,), count in of("runs_ended").items()},
        resolutions=resolutions,
        rounds=totals["rounds",],
        usd=in_usd(sum(of("spend_micros").values())),
        model_usd=in_usd(totals["spend_micros", "model"]),
        tool_usd=in_usd(totals["spend_micros", "tool"]),
        retry_usd=in_usd(totals["spend_micros", "retry"]),
        tokens={kind: count for (kind,), count in of("tokens").items()},
    )
