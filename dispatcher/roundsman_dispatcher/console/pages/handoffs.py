"""The list of open handoffs, and the forms that resolve many at once."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Response

from roundsman.client.handoffs import BulkResult, raised_only
from roundsman.core.errors import Rejected
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.rules.resuming import LIMITS_THAT_MUST_RISE
from roundsman.core.values import Json, digest
from roundsman.core.views.packet import Packet
from roundsman.core.views.summary import HandoffSummary
from roundsman.runtime.logs import get_logger
from roundsman.store.lists import Group, Page
from roundsman.store.lists.groups import group_names
from roundsman.store.runs import PAGE
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.forms import Decision, decision_on_run
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter()
logger = get_logger(__name__)

MAX_DESCRIBED = 1000
"""A preview gives only the ids of the handoffs after these."""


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


class Change(NamedTuple):
    """A total that was typed, beside the one that a run has."""

    name: str
    now: float | None
    typed: float | None
    applies: bool


class Member(NamedTuple):
    """One handoff of a bulk resolution."""

    summary: HandoffSummary
    changes: list[Change]
    restored: bool
    is_batch: bool


@router.get("/")
async def handoffs_page(ctx: SignedIn, filters: Filtered, cursor: str = "") -> Response:
    if not ctx.token.may("handoffs"):
        return redirect("/runs")
    return await _list(ctx, filters, cursor)


@router.post("/handoffs")
async def resolve_many(ctx: SignedIn, linked: Filtered, preview: bool = False) -> Response:
    """Filter the list, preview a bulk resolution, or carry out one that was previewed."""
    ctx.require("handoffs")
    form, verb = ctx.form, ctx.form.get("verb", "")
    # The filters on screen count, whether or not Filter was pressed.
    filters = Filters(**{name: was or form.get(name, "") for name, was in asdict(linked).items()})
    if verb == "filter":
        return await _list(ctx, filters) if ctx.draft.typed else redirect("/", **asdict(filters))
    try:
        return await _resolve_or_preview(ctx, filters, decision_on_run(form, verb), preview)
    except Rejected as rejection:
        return await _list(ctx, filters, rejection=rejection)


async def _resolve_or_preview(
    ctx: PageContext, filters: Filters, decision: Decision, preview: bool
) -> Response:
    form, totals = ctx.form, decision.details.get("limits", {})
    lowers = "lower_limits" in form
    terms = digest([totals, lowers])
    # Limits that were changed on the preview are previewed in their turn.
    changed = form.get("terms", terms) != terms
    ids = form["ids"].split() if "ids" in form and not (preview or changed) else None
    result = await ctx.client.resolve_all(
        decision.resolution,
        by=ctx.token.name,
        ids=ids,
        dry_run=ids is None,
        lower_limits=lowers,
        **filters.within(ctx),
        **decision.details,
    )
    # What the first of two clicks did counts as done.
    repeated = set(result.repeated)
    skipped = {id: why for id, why in result.skipped.items() if id not in repeated}
    if ids is not None and result.resolved:
        count = len(result.resolved)
        logger.info(
            "handoffs resolved", by=ctx.token.name, resolution=decision.resolution, count=count
        )
    result = BulkResult([*result.resolved, *result.repeated], skipped)
    if ids is not None and result.resolved:
        ctx.draft.mark_sent(decision.about, *decision.fields)
    described = [*skipped, *(result.resolved if ids is None else [])]
    members = await _members(ctx, described, totals if ids is None else {}, lowers)
    return ctx.page(
        "bulk",
        decision=decision,
        result=result,
        dry_run=ids is None,
        changed=changed and not preview,
        terms=terms,
        lowers=lowers,
        members=members,
        filters=asdict(filters),
        LIMITS=LIMITS_THAT_MUST_RISE,
        MAX_DESCRIBED=MAX_DESCRIBED,
    )


async def _members(
    ctx: PageContext, ids: list[str], totals: dict[str, Json], lowers: bool
) -> dict[str, Member]:
    members = {}
    for start in range(0, len(ids), PAGE):
        for packet in await ctx.store.runs.packets(ids[start : start + PAGE]):
            if ctx.tenant() in (None, packet.tenant):  # a form may name any id
                members[packet.id] = _member(packet, totals, lowers)
    return members


def _member(packet: Packet, totals: dict[str, Json], lowers: bool) -> Member:
    now, typed = vars(packet.limits), vars(packet.limits.changed(totals))
    applied = totals if lowers else raised_only(packet, totals)
    changes = [Change(name, now[name], typed[name], name in applied) for name in totals]
    is_batch = packet.limit_hit in BATCH_LIMITS
    return Member(HandoffSummary.of(packet), changes, packet.restored, is_batch)


async def _list(
    ctx: PageContext, filters: Filters, cursor: str = "", rejection: Rejected | None = None
) -> Response:
    lists, tenant = ctx.store.lists, ctx.tenant(filters.tenant)
    if filters.reason or filters.agent or filters.group:
        summaries = await lists.handoffs(**filters.within(ctx), cursor=cursor, limit=50)
        page = Page([Group(summary, 1) for summary in summaries.items], summaries.next_cursor)
    else:
        page = await lists.groups(tenant=tenant, cursor=cursor)
    shared = [group.oldest for group in page.items if group.size > 1]
    if filters.group and page.items:
        shared = [page.items[0].oldest]
    names = await ctx.store.each(lambda each: group_names(ctx.store, each, tenant), shared)
    return ctx.page(
        "handoffs",
        rejection,
        page=page,
        names={summary.group: each for summary, each in zip(shared, names, strict=True)},
        LIMITS=LIMITS_THAT_MUST_RISE,
        cursor=cursor,
        filters=asdict(filters),
        total=await lists.count_handoffs(tenant=tenant, group=filters.group),
        stats=await ctx.stats(),
    )
