"""The list of runs, and its search."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from roundsman import Rejected, RunInfo
from roundsman.core.tags import parse_tags
from roundsman.store.lists import Page, Query
from roundsman.store.lists.search import Search
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.filters import MAX_SUGGESTED, RECENT_RUNS
from roundsman_dispatcher.console.rendering import redirect
from roundsman_dispatcher.console.search_box import id_in, page_of_id, queries_for

router = APIRouter(prefix="/runs")


@dataclass(frozen=True)
class Filters:
    q: str = ""
    state: str = ""
    agent: str = ""
    tenant: str = ""
    tag: str = ""
    since: str = ""
    until: str = ""

    def search(self) -> Search:
        """The tag and the dates."""
        tags = parse_tags([self.tag] if self.tag else [])
        since, until = self.since.strip() or None, self.until.strip() or None
        search = Search.of(tags=tags, text=None, since=since, until=until)
        if search.until_ms is not None and search.until_ms <= (search.since_ms or 0):
            why = "Before must be later than Since. For one day, set Before to the next day."
            raise Rejected("invalid_time", why)
        return search


@router.get("")
async def runs_page(
    ctx: SignedIn, filters: Annotated[Filters, Depends()], cursor: str = ""
) -> Response:
    ctx.require("read")
    tenant, words = ctx.tenant(filters.tenant), filters.q.strip()
    if path := await page_of_id(ctx, words):
        return redirect(path)
    ctx.suggestions["tags"] = await _recent_tags(ctx, tenant)
    shown = {"filters": asdict(filters), "cursor": cursor, "is_id": bool(id_in(words))}
    try:
        base = Query(tenant, filters.agent, filters.state, filters.search())
        queries = await queries_for(ctx, words, base)
    except Rejected as rejection:  # the form stays, so that it can be fixed
        return ctx.page("runs", rejection, page=Page([], None), runs=[], queries=[], **shown)
    page = await ctx.store.lists.runs_of_any(queries, cursor=cursor)
    return ctx.page("runs", page=page, runs=map(RunInfo.of, page.items), queries=queries, **shown)


async def _recent_tags(ctx: PageContext, tenant: str | None) -> list[str]:
    runs = (await ctx.store.lists.runs(tenant=tenant, limit=RECENT_RUNS)).items
    tags = (f"{name}:{value}" for run in runs for name, value in run.tags.items())
    return list(dict.fromkeys(tags))[:MAX_SUGGESTED]
