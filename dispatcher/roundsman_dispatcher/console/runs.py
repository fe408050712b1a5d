"""The list of runs, and each run's trace as it grows."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from roundsman.core.log import Deltas
from roundsman.logs import get_logger
from roundsman.store.formats import parse
from roundsman_dispatcher.console.pages import go_to
from roundsman_dispatcher.console.visit import SignedIn

TRACE_ROWS = 200
PATIENCE_S = 1

Count = Annotated[int, Query(ge=0, le=10**12)]

router = APIRouter(prefix="/runs")
logger = get_logger(__name__)


@router.get("")
async def runs_page(
    visit: SignedIn, state: str = "", agent: str = "", tenant: str = "", cursor: str = ""
) -> Response:
    visit.require("read")
    page = await visit.store.lists.runs(
        state=state, agent=agent, tenant=visit.tenant(tenant), cursor=cursor
    )
    filters = {"state": state, "agent": agent, "tenant": tenant}
    return visit.page("runs", page=page, cursor=cursor, filters=filters)


@router.get("/{id}")
async def run_page(visit: SignedIn, id: str, before: Count = 0) -> Response:
    """The latest steps, or those before a given one."""
    header = await visit.header(id)
    steps = list(enumerate(await visit.client.run(id).trace()))
    return visit.page("run", run=header, steps=steps[: before or None][-TRACE_ROWS:], before=before)


@router.get("/{id}/news")
async def news(visit: SignedIn, id: str, version: Count, position: Count) -> Response:
    """The model's text past a place in the log, and whether a step has followed it.

    It waits only a moment, so a revoked token or a stopping dispatcher has no stream to end.
    """
    await visit.header(id)
    await visit.store.runs.await_line(id, version, position, PATIENCE_S)
    text = ""
    for line in await visit.store.runs.page(id, version, position + 1):
        if line.version > version:
            return JSONResponse({"stepped": True})
        pieces = parse(Deltas, line.text).pieces
        text += "".join(piece for kind, piece in pieces if kind == "text_delta")
        position = line.position
    return JSONResponse({"stepped": False, "text": text, "position": position})


@router.post("/{id}/stop")
async def stop(visit: SignedIn, id: str) -> Response:
    visit.require("cancel")
    # A run that has just stopped by itself is a handoff, which may be someone else's to decide.
    if (await visit.header(id)).place != "ended":
        await visit.client.run(id).cancel(by=visit.token.name)
        logger.info("run stopped", run_id=id, by=visit.token.name)
    return go_to(f"/runs/{id}")
