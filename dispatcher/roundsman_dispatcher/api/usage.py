"""The routes that report endings and spend."""

from typing import Annotated

from fastapi import APIRouter, Query

from roundsman.client.endings import EndingInfo
from roundsman.core.views.trend import Trend
from roundsman.store.tenants.usage import UsageRow
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, needs
from roundsman_dispatcher.api.schemas import DEFAULT_LIMIT, Cursor, Limit, Name, Page

router = APIRouter(tags=["usage"], route_class=GuardedRoute)

Month = Annotated[str | None, Query(description="In UTC, as in 2026-12. By default, all time.")]
Period = Annotated[str, Query(description="From 1h to 72h, or from 1d to 30d.")]
Time = Annotated[Name | None, Query(description="ISO 8601. It is widened to a whole hour.")]
Reason = Annotated[Name | None, Query(description="A reason, or `failure` for any but a success.")]


@router.get("/usage", dependencies=needs("usage"))
async def get_usage(
    caller: Caller, tenant: Name | None = None, agent: Name | None = None, month: Month = None
) -> Page[UsageRow]:
    """A row for each tenant and agent, all on one page."""
    rows = await caller.client.usage(tenant=caller.tenant(tenant), agent=agent, month=month)
    return Page(items=rows, next_cursor=None)


@router.get("/trend", dependencies=needs("usage"))
async def get_trend(
    caller: Caller, period: Period = "24h", tenant: Name | None = None, agent: Name | None = None
) -> Trend:
    """Endings, spend and times in the last hours or days, against the period before."""
    return await caller.client.trend(period, tenant=caller.tenant(tenant), agent=agent)


@router.get("/endings", dependencies=needs("read"))
async def list_endings(
    caller: Caller,
    since: Time = None,
    until: Time = None,
    tenant: Name | None = None,
    agent: Name | None = None,
    reason: Reason = None,
    resolved: bool = False,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[EndingInfo]:
    """The endings that a trend counts or, with `resolved`, its resolutions. Newest first."""
    tenant = caller.tenant(tenant)
    listed = caller.store.endings.matching(
        since=since, until=until, tenant=tenant, agent=agent, reason=reason, resolved=resolved
    )
    page = await listed.page(cursor=cursor, limit=limit)
    return Page(items=[*map(EndingInfo.of, page.items)], next_cursor=page.next_cursor)
