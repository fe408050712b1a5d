"""The route that reports endings and spend."""

from typing import Annotated

from fastapi import APIRouter, Query

from roundsman.store.tenants.usage import UsageRow
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, needs
from roundsman_dispatcher.api.schemas import Name, Page

router = APIRouter(tags=["usage"], route_class=GuardedRoute)

Month = Annotated[str | None, Query(description="In UTC, as in 2026-12. By default, all time.")]


@router.get("/usage", dependencies=needs("usage"))
async def get_usage(
    caller: Caller, tenant: Name | None = None, agent: Name | None = None, month: Month = None
) -> Page[UsageRow]:
    """A row for each tenant and agent, all on one page."""
    rows = await caller.client.usage(tenant=caller.tenant(tenant), agent=agent, month=month)
    return Page(items=rows, next_cursor=None)
