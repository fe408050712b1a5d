"""Endings and spend, and the health of the fleet."""

from collections import Counter

from fastapi import APIRouter, HTTPException, Response

from roundsman.core.errors import Rejected
from roundsman.runtime.logs import get_logger
from roundsman.store.fleet import SinkHealth
from roundsman_dispatcher.console.pages import go_to
from roundsman_dispatcher.console.visit import SignedIn, Visit

router = APIRouter()
logger = get_logger(__name__)


@router.get("/overview")
async def overview_page(visit: SignedIn, month: str = "") -> Response:
    visit.require("usage")
    month = month or f"{visit.now:%Y-%m}"
    usage = await visit.client.usage(tenant=visit.tenant(), month=month)
    endings: Counter[str] = Counter()
    for row in usage:
        endings.update(row.endings)
    return visit.page(
        "overview",
        month=month,
        usage=usage,
        endings=endings,
        open_handoffs=await visit.store.lists.count_handoffs(tenant=visit.tenant()),
        stats=await visit.stats(),
    )


@router.get("/receivers/{id}/discard")
async def confirm_discard(visit: SignedIn, id: str) -> Response:
    return visit.page("discard", sink=await _administered_sink(visit, id))


@router.post("/receivers/{id}/discard")
async def discard(visit: SignedIn, id: str) -> Response:
    sink = await _administered_sink(visit, id)
    if visit.form.get("waiting") != str(sink.waiting):
        why = "The backlog has changed since you saw it, so nothing was discarded."
        return visit.page("discard", Rejected("out_of_date", why), sink=sink)
    count = await visit.store.outbox.discard(sink.id)
    logger.warning("backlog discarded", sink=sink.label, count=count, by=visit.token.name)
    return go_to("/overview")


async def _administered_sink(visit: Visit, id: str) -> SinkHealth:
    visit.require("administer")
    if (stats := await visit.stats()) is None:
        raise HTTPException(403, "A backlog holds every tenant's packets.")
    for sink in stats.sinks:
        if sink.id == id:
            return sink
    raise HTTPException(404, "There is no such receiver.")
