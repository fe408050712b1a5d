"""The list of runs, and each run's trace as it grows."""

from base64 import b64decode
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse, RedirectResponse

from roundsman import Rejected, RunInfo
from roundsman.core.log import Deltas
from roundsman.core.values import digest
from roundsman.logs import get_logger
from roundsman.store.formats import parse
from roundsman_dispatcher.console.pages import go_to, status_of, url
from roundsman_dispatcher.console.visit import SignedIn, Visit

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
    runs = map(RunInfo.of, page.items)
    return visit.page("runs", page=page, runs=runs, cursor=cursor, filters=filters)


@router.get("/{id}")
async def run_page(visit: SignedIn, id: str, before: Count = 0) -> Response:
    """The latest steps, or those before a given one."""
    return await _show(visit, id, before)


@router.get("/{id}/news")
async def news(visit: SignedIn, id: str, version: Count, position: Count) -> Response:
    """The model's text past a place in the log, and whether the trace has grown since.

    It waits only a moment, so a revoked token or a stopping dispatcher has no stream to end.
    """
    await visit.header(id)
    await visit.store.runs.await_line(id, version, position, PATIENCE_S)
    text, stepped = "", False
    for line in await visit.store.runs.page(id, version, position + 1):
        if line.version > version:
            stepped = True
            break
        if line.kind == "child":  # its steps belong in this trace, and its text on its own page
            stepped |= line.text.endswith("-0")
        else:
            pieces = parse(Deltas, line.text).pieces
            text += "".join(piece for kind, piece in pieces if kind == "text_delta")
        position = line.position
    return JSONResponse({"stepped": stepped, "text": text, "position": position})


@router.get("/{id}/files/{file_id}")
async def attachment(visit: SignedIn, id: str, file_id: str) -> Response:
    """An image is shown. A PDF can hold scripts, so it is only downloaded."""
    for file in (await visit.job(await visit.header(id))).attachments:
        if file.digest == file_id:
            data = b64decode((await visit.store.runs.files(id))[file_id])
            how = "attachment" if file.pages else "inline"
            name = f"{file_id}.{file.media_type.partition('/')[2]}"
            headers = {"Content-Disposition": f"{how}; filename={name}"}
            return Response(data, media_type=file.media_type, headers=headers)
    raise HTTPException(404, "The run has no such attachment.")


@router.post("/{id}/messages")
async def send(visit: SignedIn, id: str) -> Response:
    visit.require("send")
    await visit.header(id)
    by, text = visit.token.name, visit.form.get("text", "")
    key = digest([by, visit.form.get("number"), text])  # a form that is sent twice counts once
    try:
        await visit.client.run(id).send(text, by=by, idempotency_key=key)
    except Rejected as refusal:
        return await _show(visit, id, refusal=refusal)
    logger.info("message sent", run_id=id, by=by)
    return RedirectResponse(f"{url(f'/runs/{id}')}#talk", 303)


@router.post("/{id}/stop")
async def stop(visit: SignedIn, id: str) -> Response:
    visit.require("cancel")
    # A run that has just stopped by itself is a handoff, which may be someone else's to decide.
    if (await visit.header(id)).place != "ended":
        await visit.client.run(id).cancel(by=visit.token.name, note=visit.form.get("note"))
        logger.info("run stopped", run_id=id, by=visit.token.name)
    return go_to(f"/runs/{id}")


async def _show(
    visit: Visit, id: str, before: int = 0, refusal: Rejected | None = None
) -> Response:
    header = await visit.header(id)
    steps = list(enumerate(await visit.client.run(id).trace()))
    return visit.page(
        "run",
        status_of(refusal) if refusal else 200,
        run=header,
        spend_usd=RunInfo.of(header).spend_usd,
        steps=steps[: before or None][-TRACE_ROWS:],
        before=before,
        below=await visit.store.lists.handoffs_below(id),
        job=await visit.job(header),
        unread=await visit.unread(header),
        refusal=refusal,
    )
