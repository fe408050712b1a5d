"""The overview: the trend, a month's totals, and the lists of endings that its counts lead to."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response

from roundsman.client.endings import EndingInfo
from roundsman.core.errors import Rejected
from roundsman.core.log.states import SUCCESSES
from roundsman.core.views import trend_text
from roundsman.core.views.trend import Figures, Hours, Trend
from roundsman.runtime.logs import get_logger
from roundsman.store.fleet import SinkHealth
from roundsman.store.trends.endings import LISTED_DAYS
from roundsman_dispatcher.console import plots
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.rendering import redirect, url

router = APIRouter()
logger = get_logger(__name__)

PERIODS = ("6h", "24h", "7d", "30d")
DEFAULT_PERIOD = "24h"


@dataclass(frozen=True)
class Filters:
    agent: str = ""
    tenant: str = ""

    def within(self, ctx: PageContext) -> dict[str, Any]:
        return {"agent": self.agent or None, "tenant": ctx.tenant(self.tenant)}


Filtered = Annotated[Filters, Depends()]


@router.get("/overview")
async def overview_page(
    ctx: SignedIn,
    filters: Filtered,
    period: str = "",
    month: str = "",
    sort: Literal["", "endings", "failures"] = "",
    table: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    """`page` is that of the one `table` that is not on its first."""
    ctx.require("usage")
    query = asdict(filters) | {"period": period, "month": month, "sort": sort}
    paging = {"table": table, "page": page} if table else {}
    shown = {"query": query, "paging": paging, "periods": PERIODS, "text": trend_text}
    if month:
        return ctx.page("month", **shown, **await _month(ctx, filters, month))
    return ctx.page("overview", **shown, **await _trend(ctx, filters, period or DEFAULT_PERIOD))


async def _trend(ctx: PageContext, filters: Filters, period: str) -> dict[str, Any]:
    trend = await ctx.client.trend(period, **filters.within(ctx))
    reasons = Counter(dict.fromkeys(trend.before.by_reason, 0) | trend.current.by_reason)
    return {
        "period": period,
        "trend": trend,
        "reasons": [reason for reason, _ in reasons.most_common()],
        "earlier": await _month_if_uncounted(ctx, filters, trend),
        "plots": plots,
        "list_of": partial(_address_of_list, filters, ctx.store.endings.listed_hours),
        "open_handoffs": await ctx.store.lists.count_handoffs(**filters.within(ctx)),
        "stats": await ctx.stats(),
    }


async def _month_if_uncounted(
    ctx: PageContext, filters: Filters, trend: Trend
) -> dict[str, Any] | None:
    """This month's totals, if the trend lacks some of them, as it does just after an upgrade."""
    if trend.counted_since and trend.counted_since <= trend.current.since:
        return None
    month = await _month(ctx, filters, f"{ctx.now:%Y-%m}")
    return month if month["endings"].total() > trend.current.endings else None


def _address_of_list(filters: Filters, listed: Hours, of: Figures, **narrowed: object) -> str:
    """Where the endings of a span are listed. It is empty if some are too old for that."""
    if of.since < listed.since:
        return ""
    span = {"since": _in_address(of.since), "until": _in_address(of.until)}
    return url("/overview/endings", **(asdict(filters) | span | narrowed))


def _in_address(at: datetime) -> str:
    return f"{at:%Y-%m-%dT%H:%MZ}"


async def _month(ctx: PageContext, filters: Filters, month: str) -> dict[str, Any]:
    usage = await ctx.client.usage(month=month, **filters.within(ctx))
    endings: Counter[str] = Counter()
    for row in usage:
        endings.update(row.endings)
    successes = sum(endings[reason] for reason in SUCCESSES)
    return {"period": "", "usage": usage, "endings": endings, "successes": successes}


@router.get("/overview/endings")
async def endings_page(
    ctx: SignedIn,
    filters: Filtered,
    since: str = "",
    until: str = "",
    reason: str = "",
    resolved: bool = False,
    cursor: str = "",
) -> Response:
    ctx.require("read")
    given = {"since": since, "until": until, "reason": reason}
    narrowed = {name: value or None for name, value in given.items()}
    listed = ctx.store.endings.matching(resolved=resolved, **narrowed, **filters.within(ctx))
    page = await listed.page(cursor=cursor)
    return ctx.page(
        "endings",
        filters=asdict(filters) | given | {"resolved": resolved},
        hours=listed.hours,
        listed_days=LISTED_DAYS,
        total=await listed.count(),
        page=page,
        endings=map(EndingInfo.of, page.items),
        cursor=cursor,
        text=trend_text,
    )


@router.get("/receivers/{id}/discard")
async def confirm_discard(ctx: SignedIn, id: str) -> Response:
    return ctx.page("discard", sink=await _administered_sink(ctx, id))


@router.post("/receivers/{id}/discard")
async def discard(ctx: SignedIn, id: str) -> Response:
    sink = await _administered_sink(ctx, id)
    if ctx.form.get("waiting") != str(sink.waiting):
        why = "The backlog has changed since you saw it, so nothing was discarded."
        return ctx.page("discard", Rejected("out_of_date", why), sink=sink)
    count = await ctx.store.outbox.discard(sink.id)
    logger.warning("backlog discarded", sink=sink.label, count=count, by=ctx.token.name)
    return redirect("/overview")


async def _administered_sink(ctx: PageContext, id: str) -> SinkHealth:
    ctx.require("administer")
    if (stats := await ctx.stats()) is None:
        raise HTTPException(403, "A backlog holds every tenant's packets.")
    for sink in stats.sinks:
        if sink.id == id:
            return sink
    raise HTTPException(404, "There is no such receiver.")
