"""A packet's page, and the forms that claim and resolve its handoff."""

from fastapi import APIRouter, Response

from roundsman.client.reading import read_since
from roundsman.client.traces import own_trace
from roundsman.core.errors import Rejected
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.values import digest
from roundsman.core.views.display import suggested_limits, usable_options
from roundsman.core.views.packet import Packet
from roundsman.core.views.trace import TraceRow
from roundsman.runtime.logs import get_logger
from roundsman.store.header import RunHeader
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.forms import Decision, decision_on_run, decisions_on_calls
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter(prefix="/packets/{id}")
logger = get_logger(__name__)


@router.get("")
async def packet_page(ctx: SignedIn, id: str, whole: str = "", seen: str = "") -> Response:
    """Show a packet. `whole` names an action whose arguments are shown however long they are."""
    header, packet = await ctx.packet(id)
    if seen == _fingerprint(ctx, header, packet):
        return Response(status_code=204)
    return await _show(ctx, header, packet, whole)


@router.get("/json")
async def packet_as_json(ctx: SignedIn, id: str) -> Response:
    _, packet = await ctx.packet(id)
    return Response(packet.model_dump_json(indent=2), media_type="application/json")


@router.post("")
async def act(ctx: SignedIn, id: str, whole: str = "") -> Response:
    await ctx.packet(id)
    rejection = None
    if (verb := ctx.form.get("verb", "decide")) != "show":
        ctx.require("handoffs")
        try:
            await _change(ctx, id, verb)
        except Rejected as error:
            rejection = error
    if rejection or ctx.draft.typed:  # a redirect would lose what is still typed
        return await _show(ctx, *await ctx.packet(id), whole, rejection)
    return redirect(f"/packets/{id}", whole=whole)


async def _change(ctx: PageContext, id: str, verb: str) -> None:
    match verb:
        case "claim" | "take_over":
            await ctx.client.claim(id, by=ctx.token.name, take_over=verb == "take_over")
        case "release":
            await ctx.client.release(id, by=ctx.token.name)
        case "decide":
            for decision in decisions_on_calls(ctx.form, ctx.draft):
                await _resolve(ctx, id, decision)
        case _:
            await _resolve(ctx, id, decision_on_run(ctx.form, verb))
    logger.info("handoff changed", packet_id=id, verb=verb, by=ctx.token.name)


async def _resolve(ctx: PageContext, id: str, decision: Decision) -> None:
    await ctx.client.resolve(id, decision.resolution, by=ctx.token.name, **decision.details)
    ctx.draft.mark_sent(decision.about, *decision.fields)


async def _show(
    ctx: PageContext,
    header: RunHeader,
    packet: Packet,
    whole: str,
    rejection: Rejected | None = None,
) -> Response:
    trace = await own_trace(ctx.store, header.id)
    since = await read_since(ctx.store, packet)
    batch, suggested = None, suggested_limits(packet)
    if header.batch_id and packet.limit_hit in BATCH_LIMITS:
        batch = await ctx.store.batches.progress(header.batch_id)
        suggested.pop("max_cost_usd", None)  # here, that name stands for the batch's cap
    return ctx.page(
        "packet",
        rejection,
        run=since.header if since else header,
        packet=packet,
        since=since,
        job=await ctx.job(header),
        unread=await ctx.unread(header),
        offered=usable_options(packet) if ctx.token.may("handoffs") else [],
        may_act=packet.claimed_by in (None, ctx.token.name),
        suggested=suggested,
        batch=batch,
        history=[row for row in trace if _is_history(row)],
        decided=_decided(trace, packet),
        fingerprint=_fingerprint(ctx, header, packet),
        whole=whole,
    )


def _decided(trace: list[TraceRow], packet: Packet) -> dict[str, TraceRow]:
    """The decisions about this packet's calls, by action."""
    endings, decided = 0, {}
    for row in trace:
        endings += row.kind == "ending"
        if row.kind == "person" and row.action_id and packet.id.endswith(f"-p{endings}"):
            decided[row.action_id] = row
    return decided


def _is_history(row: TraceRow) -> bool:
    described = row.kind == "message" and row.action != "compaction"
    return described or row.kind in ("ending", "person")


def _fingerprint(ctx: PageContext, header: RunHeader, packet: Packet) -> str:
    """A digest that changes when the page would, so that polling does not reread the log."""
    running = [action.id for action in packet.actions if action.may_still_act]
    return digest([ctx.fingerprint(header), len(packet.late_results), running])
