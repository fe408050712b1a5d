"""The open handoffs, and what can be done to many of them at once."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from roundsman.core.errors import Rejected
from roundsman.core.views.summary import HandoffSummary
from roundsman.runtime.logs import get_logger
from roundsman.store.lists import Group, Page
from roundsman_dispatcher.console.decisions import decision_on_run
from roundsman_dispatcher.console.pages import go_to
from roundsman_dispatcher.console.visit import SignedIn, Visit

router = APIRouter()
logger = get_logger(__name__)

PREVIEWED_IN_FULL = 50


@dataclass(frozen=True)
class Filters:
    reason: str = ""
    agent: str = ""
    tenant: str = ""
    group: str = ""

    def within(self, visit: Visit) -> dict[str, Any]:
        given = {name: value or None for name, value in asdict(self).items()}
        return given | {"tenant": visit.tenant(self.tenant)}


Filtered = Annotated[Filters, Depends()]


@router.get("/")
async def handoffs_page(visit: SignedIn, filters: Filtered, cursor: str = "") -> Response:
    if not visit.token.may("handoffs"):
        return go_to("/runs")
    return await _list(visit, filters, cursor)


@router.post("/handoffs")
async def resolve_many(visit: SignedIn, linked: Filtered) -> Response:
    """Filters, previews, or acts on the handoffs that a preview named."""
    visit.require("handoffs")
    form, verb = visit.form, visit.form.get("verb", "")
    # The filters on screen count, whether or not Filter was pressed.
    filters = Filters(**{name: was or form.get(name, "") for name, was in asdict(linked).items()})
    if verb == "filter":
        return await _list(visit, filters) if visit.draft.typed else go_to("/", **asdict(filters))
    ids = form["ids"].split() if "ids" in form else None
    try:
        decision = decision_on_run(form, verb)
        result = await visit.client.resolve_all(
            verb,
            by=visit.token.name,
            ids=ids,
            dry_run=ids is None,
            **filters.within(visit),
            **decision.details,
        )
    except Rejected as refusal:
        return await _list(visit, filters, refusal=refusal)
    if ids is not None and result.resolved:
        visit.draft.mark_sent(decision.about, *decision.fields)
        count = len(result.resolved)
        logger.info("handoffs resolved", by=visit.token.name, resolution=verb, count=count)
    cards, restored = await _preview(visit, result.resolved if ids is None else [])
    return visit.page(
        "bulk",
        decision=decision,
        result=result,
        dry_run=ids is None,
        cards=cards,
        restored=restored,
        filters=asdict(filters),
    )


async def _preview(visit: Visit, ids: list[str]) -> tuple[list[HandoffSummary], int]:
    """The cards of the first handoffs, and how many of them all were restored from a backup."""
    cards: list[HandoffSummary] = []
    restored = 0
    for start in range(0, len(ids), PREVIEWED_IN_FULL):
        packets = await visit.store.runs.packets(ids[start : start + PREVIEWED_IN_FULL])
        cards = cards or [HandoffSummary.of(packet) for packet in packets]
        restored += sum(packet.restored for packet in packets)
    return cards, restored


async def _list(
    visit: Visit, filters: Filters, cursor: str = "", refusal: Rejected | None = None
) -> Response:
    lists, tenant = visit.store.lists, visit.tenant(filters.tenant)
    if filters.reason or filters.agent or filters.group:
        cards = await lists.handoffs(**filters.within(visit), cursor=cursor, limit=50)
        page = Page([Group(card, 1) for card in cards.items], cards.next_cursor)
    else:
        page = await lists.groups(tenant=tenant, cursor=cursor)
    return visit.page(
        "handoffs",
        refusal,
        page=page,
        cursor=cursor,
        filters=asdict(filters),
        total=await lists.count_handoffs(tenant=tenant, group=filters.group),
        stats=await visit.stats(),
    )
