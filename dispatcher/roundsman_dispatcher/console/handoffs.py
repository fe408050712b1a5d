"""The open handoffs, and what can be done to many of them at once."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Response
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from roundsman.core.errors import Rejected
from roundsman.logs import get_logger
from roundsman.store.lists import Group, Page
from roundsman_dispatcher.console.decisions import details_in
from roundsman_dispatcher.console.guard import Form
from roundsman_dispatcher.console.pages import go_to, status_of
from roundsman_dispatcher.console.visit import SignedIn, Visit

router = APIRouter()
logger = get_logger(__name__)

_MOMENT = TypeAdapter(AwareDatetime)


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
async def resolve_many(visit: SignedIn, filters: Filtered) -> Response:
    """Until the form is confirmed, only say what it would do."""
    visit.require("handoffs")
    resolution, dry_run = visit.form.get("resolution", ""), "confirmed" not in visit.form
    try:
        result = await visit.client.resolve_all(
            resolution,
            by=visit.token.name,
            dry_run=dry_run,
            **filters.within(visit),
            **({} if dry_run else _as_shown(visit.form)),
            **details_in(visit.form),
        )
    except Rejected as refusal:
        return await _list(visit, filters, refusal=refusal)
    if not dry_run:
        count = len(result.resolved)
        logger.info("handoffs resolved", by=visit.token.name, resolution=resolution, count=count)
    return visit.page(
        "bulk", resolution=resolution, result=result, dry_run=dry_run, filters=asdict(filters)
    )


def _as_shown(form: Form) -> dict[str, Any]:
    """A group's row says when it was drawn, and a preview names each packet."""
    if "shown_at" not in form:
        return {"ids": form.get("ids", "").split()}
    try:
        return {"ended_by": _MOMENT.validate_python(form["shown_at"])}
    except ValidationError:
        raise HTTPException(400, "The form is not one that the console made.") from None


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
        status_of(refusal) if refusal else 200,
        page=page,
        cursor=cursor,
        filters=asdict(filters),
        total=await lists.count_handoffs(tenant=tenant, group=filters.group),
        census=await visit.census(),
        refusal=refusal,
    )
