"""A packet's page, and the forms that claim and resolve its handoff."""

from contextlib import suppress

from fastapi import APIRouter, Response

from roundsman.client.reading import read_since
from roundsman.client.refusals import Repeated, least_cap, obstacle, read_history
from roundsman.core.errors import Rejected
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.rules.holds import MONTHLY_LIMITS
from roundsman.core.rules.resuming import suggested_total
from roundsman.core.values import digest
from roundsman.core.views.display import usable_options
from roundsman.core.views.history import decisions_about
from roundsman.core.views.packet import Packet
from roundsman.core.views.runbook import EXPIRED, STAYS_UNKNOWN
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
    if seen and seen == await _fingerprint(ctx, header, packet):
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
    with suppress(Repeated):  # the first of two clicks did it
        await ctx.client.resolve(id, decision.resolution, by=ctx.token.name, **decision.details)
    ctx.draft.mark_sent(decision.about, *decision.fields)


async def _show(
    ctx: PageContext,
    header: RunHeader,
    packet: Packet,
    whole: str,
    rejection: Rejected | None = None,
) -> Response:
    fingerprint = await _fingerprint(ctx, header, packet)
    history = await read_history(ctx.store, header.id)
    since = await read_since(ctx.store, packet)
    batch, tenant, suggested = None, None, dict(packet.suggested_limits)
    if header.batch_id and packet.limit_hit in BATCH_LIMITS:
        batch = await ctx.store.batches.progress(header.batch_id)
        suggested.pop("max_cost_usd", None)  # here, that name stands for the batch's cap
    if packet.limit_hit in MONTHLY_LIMITS and not packet.final:
        tenant = await ctx.store.tenants.info(packet.tenant)
    expired = _has_expired(ctx, packet)
    decisions = list(decisions_about(history, packet.id))
    return ctx.page(
        "packet",
        rejection,
        run=since.header if since else header,
        packet=packet,
        since=since,
        job=await ctx.job(header),
        unread=await ctx.unread(header),
        offered=usable_options(packet) if ctx.token.may("handoffs") and not expired else [],
        may_act=packet.claimed_by in (None, ctx.token.name),
        obstacle=await obstacle(ctx.store, packet, packet.limits),
        suggested=suggested,
        batch=batch,
        batch_cap=batch and suggested_total(batch.max_cost_usd, least_cap(batch.spend_usd, packet)),
        tenant=tenant,
        history=history,
        decisions=[item for item, _ in decisions],
        decided={entry.action_id: item for item, entry in decisions if entry.action_id},
        expired=expired,
        fingerprint=fingerprint,
        whole=whole,
        EXPIRED=EXPIRED,
        STAYS_UNKNOWN=STAYS_UNKNOWN,
    )


def _has_expired(ctx: PageContext, packet: Packet) -> bool:
    """It is true as soon as the time is up, before a dispatcher has closed the handoff."""
    is_late = not packet.final and packet.expires_at is not None and packet.expires_at <= ctx.now
    return is_late or packet.resolution == "expire"


async def _fingerprint(ctx: PageContext, header: RunHeader, packet: Packet) -> str:
    """A digest that changes when the page would, so that polling does not reread the log."""
    running = [action.id for action in packet.actions if action.may_still_act]
    in_the_way = str(await obstacle(ctx.store, packet, packet.limits))
    late, expired = len(packet.late_results), _has_expired(ctx, packet)
    return digest([ctx.fingerprint(header), late, running, in_the_way, expired])
