"""The overview of endings, spend and the fleet's health, and the page that discards a backlog."""

from collections import Counter

from fastapi import APIRouter, HTTPException, Response

from roundsman.core.errors import Rejected
from roundsman.core.log.states import SUCCESSES
from roundsman.runtime.logs import get_logger
from roundsman.store.fleet import SinkHealth
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter()
logger = get_logger(__name__)


@router.get("/overview")
async def overview_page(ctx: SignedIn, month: str = "") -> Response:
    ctx.require("usage")
    month = month or f"{ctx.now:%Y-%m}"
    usage = await ctx.client.usage(tenant=ctx.tenant(), month=month)
    endings: Counter[str] = Counter()
    for row in usage:
        endings.update(row.endings)
    return ctx.page(
        "overview",
        month=month,
        usage=usage,
        endings=endings,
        successes=sum(endings[reason] for reason in SUCCESSES),
        open_handoffs=await ctx.store.lists.count_handoffs(tenant=ctx.tenant()),
        stats=await ctx.stats(),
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
