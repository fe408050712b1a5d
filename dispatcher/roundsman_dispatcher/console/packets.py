"""A packet's page, and the forms that claim and resolve its handoff."""

from fastapi import APIRouter, Response

from roundsman.core.errors import Rejected
from roundsman.core.packet import Packet
from roundsman.core.trace import TraceRow
from roundsman.core.values import digest
from roundsman.logs import get_logger
from roundsman.store.replies import Header
from roundsman_dispatcher.console.decisions import details_in, suggested_limits
from roundsman_dispatcher.console.pages import go_to, status_of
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
    visit.require("handoffs")
    await visit.packet(id)
    client, by, verb = visit.client, visit.token.name, visit.form.get("verb", "")
    try:
        if verb in ("claim", "take_over"):
            await client.claim(id, by=by, take_over=verb == "take_over")
        elif verb == "release":
            await client.release(id, by=by)
        else:
            await client.resolve(id, verb, by=by, **details_in(visit.form))
    except Rejected as refusal:
        return await _show(visit, *await visit.packet(id), whole, refusal)
    logger.info("handoff changed", packet_id=id, verb=verb, by=by)
    return go_to(f"/packets/{id}")


async def _show(
    visit: Visit, header: Header, packet: Packet, whole: str, refusal: Rejected | None = None
) -> Response:
    trace = await visit.client.run(header.id).trace()
    may_act = visit.token.may("handoffs") and packet.claimed_by in (None, visit.token.name)
    return visit.page(
        "packet",
        status_of(refusal) if refusal else 200,
        run=header,
        packet=packet,
        job=await visit.job(header),
        unread=[] if packet.final else await visit.unread(header),
        offered=packet.options if may_act else [],
        suggested=suggested_limits(packet),
        history=[row for row in trace if _is_history(row)],
        stamp=_stamp(visit, header, packet),
        whole=whole,
        refusal=refusal,
    )


def _is_history(row: TraceRow) -> bool:
    told = row.kind == "message" and row.action != "compaction"
    return row.depth == 0 and (told or row.kind in ("ending", "person"))


def _stamp(visit: Visit, header: Header, packet: Packet) -> str:
    """Changes when the page would, so that an open tab does not have the log read again."""
    return digest([header.version, header.sent, len(packet.late_results), f"{visit.now:%H:%M}"])
