"""The list of runs, and its search."""

from fastapi import APIRouter, Response

from roundsman import Rejected, RunInfo
from roundsman.core.tags import parse_tags
from roundsman.store.lists import Page
from roundsman.store.lists.search import Search
from roundsman_dispatcher.console.context import SignedIn

router = APIRouter(prefix="/runs")


@router.get("")
async def runs_page(
    ctx: SignedIn,
    state: str = "",
    agent: str = "",
    tenant: str = "",
    q: str = "",
    tag: str = "",
    since: str = "",
    until: str = "",
    cursor: str = "",
) -> Response:
    ctx.require("read")
    filters = {"state": state, "agent": agent, "tenant": tenant}
    filters |= {"q": q, "tag": tag, "since": since, "until": until}
    try:
        tags = parse_tags([tag] if tag else [])
        search = Search.of(
            tags=tags, text=q.strip() or None, since=since or None, until=until or None
        )
    except Rejected as rejection:  # the form stays, so that it can be fixed
        return ctx.page("runs", rejection, page=Page([], None), runs=[], cursor="", filters=filters)
    page = await ctx.store.lists.runs(
        state=state, agent=agent, tenant=ctx.tenant(tenant), search=search, cursor=cursor
    )
    runs = map(RunInfo.of, page.items)
    return ctx.page("runs", page=page, runs=runs, cursor=cursor, filters=filters)
