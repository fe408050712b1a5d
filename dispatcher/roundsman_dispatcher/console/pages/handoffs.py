"""The list of open handoffs, and the forms that resolve many at once."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from roundsman.core.errors import Rejected
from roundsman.core.views.summary import HandoffSummary
from roundsman.runtime.logs import get_logger
from roundsman.store.lists import Group, Page
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.forms import decision_on_run
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter()
logger = get_logger(__name__)

PREVIEWED_IN_FULL = 50


@dataclass(frozen=True)
class Filters:
    reason: str = ""
    agent: str = ""
    tenant: str = ""
    group: str = ""

    def within(self, ctx: PageContext) -> dict[str, Any]:
        given = {name: value or None for name, value in asdict(self).items()}
        return given | {"tenant": ctx.tenant(self.tenant)}


Filtered = Annotated[Filters, Depends()]


@router.get("/")
async def handoffs_page(ctx: SignedIn, filters: Filtered, cursor: str = "") -> Response:
    if not ctx.token.may("handoffs"):
        return redirect("/runs")
    return await _list(ctx, filters, cursor)


@router.post("/handoffs")
async def resolve_many(ctx: SignedIn, linked: Filtered) -> Response:
    """Filter the list, preview a bulk resolution, or carry out one that was previewed."""
    ctx.require("handoffs")
    form, verb = ctx.form, ctx.form.get("verb", "")
    # The filters on screen count, whether or not Filter was pressed.
    filters = Filters(**{name: was or form.get(name, "") for name, was in asdict(linked).items()})
    if verb == "filter":
        return await _list(ctx, filters) if ctx.draft.typed else redirect("/", **asdict(filters))
    ids = form["ids"].split() if "ids" in form else None
    try:
        decision = decision_on_run(form, verb)
        result = await ctx.client.resolve_all(
            verb,
            by=ctx.token.name,
            ids=ids,
            dry_run=ids is None,
            **filters.within(ctx),
            **decision.details,
        )
    except Rejected as rejection:
        return await _list(ctx, filters, rejection=rejection)
    if ids is not None and result.resolved:
        ctx.draft.mark_sent(decision.about, *decision.fields)
        count = len(result.resolved)
        logger.info("handoffs resolved", by=ctx.token.name, resolution=verb, count=count)
    summaries, restored = await _preview(ctx, result.resolved if ids is None else [])
    return ctx.page(
        "bulk",
        decision=decision,
        result=result,
        dry_run=ids is None,
        summaries=summaries,
        restored=restored,
        filters=asdict(filters),
    )


async def _preview(ctx: PageContext, ids: list[str]) -> tuple[list[HandoffSummary], int]:
    """Summaries of the first handoffs, and how many of all were restored from a backup."""
    summaries: list[HandoffSummary] = []
    restored = 0
    for start in range(0, len(ids), PREVIEWED_IN_FULL):
        packets = await ctx.store.runs.packets(ids[start : start + PREVIEWED_IN_FULL])
        summaries = summaries or [HandoffSummary.of(packet) for packet in packets]
        restored += sum(packet.restored for packet in packets)
    return summaries, restored


async def _list(
    ctx: PageContext, filters: Filters, cursor: str = "", rejection: Rejected | None = None
) -> Response:
    lists, tenant = ctx.store.lists, ctx.tenant(filters.tenant)
    if filters.reason or filters.agent or filters.group:
        summaries = await lists.handoffs(**filters.within(ctx), cursor=cursor, limit=50)
        page = Page([Group(summary, 1) for summary in summaries.items], summaries.next_cursor)
    else:
        page = await lists.groups(tenant=tenant, cursor=cursor)
    return ctx.page(
        "handoffs",
        rejection,
        page=page,
        cursor=cursor,
        filters=asdict(filters),
        total=await lists.count_handoffs(tenant=tenant, group=filters.group),
        stats=await ctx.stats(),
    )
