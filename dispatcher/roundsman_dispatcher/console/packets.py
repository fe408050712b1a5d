"""A packet's page, and the forms that claim and resolve its handoff."""

from fastapi import APIRouter, Response

from roundsman.client.reading import read_since
from roundsman.core.errors import Rejected
from roundsman.core.values import digest
from roundsman.core.views.display import suggested_limits, usable_options
from roundsman.core.views.packet import Packet
from roundsman.core.views.trace import TraceRow
from roundsman.runtime.logs import get_logger
from roundsman.store.header import RunHeader
from roundsman_dispatcher.console.decisions import Decision, decision_on_run, decisions_on_calls
from roundsman_dispatcher.console.pages import go_to
from roundsman_dispatcher.console.visit import SignedIn, Visit

router = APIRouter(prefix="/packets/{id}")
logger = get_logger(__name__)


@router.get("")
async def packet_page(visit: SignedIn, id: str, whole: str = "", seen: str = "") -> Response:
    """`whole` names an action whose arguments are to be shown, however long they are."""
    header, packet = await visit.packet(id)
    if seen == _stamp(visit, header, packet):
        return Response(status_code=204)
    return await _show(visit, header, packet, whole)


@router.get("/json")
async def packet_as_json(visit: SignedIn, id: str) -> Response:
    _, packet = await visit.packet(id)
    return Response(packet.model_dump_json(indent=2), media_type="application/json")


@router.post("")
async def act(visit: SignedIn, id: str, whole: str = "") -> Response:
    await visit.packet(id)
    refusal = None
    if (verb := visit.form.get("verb", "decide")) != "show":
        visit.require("handoffs")
        try:
            await _change(visit, id, verb)
        except Rejected as error:
            refusal = error
    if refusal or visit.draft.typed:  # a redirect would lose what is still typed
        return await _show(visit, *await visit.packet(id), whole, refusal)
    return go_to(f"/packets/{id}", whole=whole)


async def _change(visit: Visit, id: str, verb: str) -> None:
    match verb:
        case "claim" | "take_over":
            await visit.client.claim(id, by=visit.token.name, take_over=verb == "take_over")
        case "release":
            await visit.client.release(id, by=visit.token.name)
        case "decide":
            for decision in decisions_on_calls(visit.form, visit.draft):
                await _resolve(visit, id, decision)
        case _:
            await _resolve(visit, id, decision_on_run(visit.form, verb))
    logger.info("handoff changed", packet_id=id, verb=verb, by=visit.token.name)


async def _resolve(visit: Visit, id: str, decision: Decision) -> None:
    await visit.client.resolve(id, decision.resolution, by=visit.token.name, **decision.details)
    visit.draft.mark_sent(decision.about, *decision.fields)


async def _show(
    visit: Visit, header: RunHeader, packet: Packet, whole: str, refusal: Rejected | None = None
) -> Response:
    trace = await visit.client.run(header.id).trace()
    since = await read_since(visit.store, packet)
    return visit.page(
        "packet",
        refusal,
        run=since.header if since else header,
        packet=packet,
        since=since,
        job=await visit.job(header),
        unread=await visit.unread(header),
        offered=usable_options(packet) if visit.token.may("handoffs") else [],
        may_act=packet.claimed_by in (None, visit.token.name),
        suggested=suggested_limits(packet),
        history=[row for row in trace if _is_history(row)],
        decided=_decided(trace, packet),
        stamp=_stamp(visit, header, packet),
        whole=whole,
    )


def _decided(trace: list[TraceRow], packet: Packet) -> dict[str, TraceRow]:
    """The decisions about this packet's calls, by action."""
    endings, decided = 0, {}
    for row in (row for row in trace if row.depth == 0):
        endings += row.kind == "ending"
        if row.kind == "person" and row.action_id and packet.id.endswith(f"-p{endings}"):
            decided[row.action_id] = row
    return decided


def _is_history(row: TraceRow) -> bool:
    told = row.kind == "message" and row.action != "compaction"
    return row.depth == 0 and (told or row.kind in ("ending", "person"))


def _stamp(visit: Visit, header: RunHeader, packet: Packet) -> str:
    """Changes when the page would, so that an open tab does not have the log read again."""
    running = [action.id for action in packet.actions if action.may_still_act]
    return digest([visit.stamp(header), len(packet.late_results), running])
