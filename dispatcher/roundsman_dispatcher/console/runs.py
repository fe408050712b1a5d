"""The list of runs, and each run's trace as it grows."""

import re
from base64 import b64decode
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse, RedirectResponse

from roundsman import Rejected, RunInfo
from roundsman.core.log import Deltas
from roundsman.core.values import digest
from roundsman.runtime.logs import get_logger
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman_dispatcher.console.pages import go_to, url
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
async def run_page(visit: SignedIn, id: str, before: Count = 0, seen: str = "") -> Response:
    """The latest steps, or those before a given one."""
    if seen and seen == visit.stamp(await visit.header(id)):
        return Response(status_code=204)
    return await _show(visit, id, before)


@router.get("/{id}/news")
async def news(
    visit: SignedIn, id: str, version: Count, position: Count, seen: str = ""
) -> Response:
    """The model's text past a place in the log, and whether the page has changed since.

    It waits only a moment, so a revoked token or a stopping dispatcher has no stream to end.
    """
    text, stepped = "", visit.stamp(await visit.header(id)) != seen
    if not stepped:
        await visit.store.runs.await_item(id, version, position, PATIENCE_S)
    for line in (await visit.store.runs.read_page(id, f"{version}-{position + 1}")).items:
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
    header, form = await visit.header(id), visit.form
    if not re.fullmatch(r"[0-9]{1,12}", seen := form.get("seen_version", "")):
        raise HTTPException(400, "The form is not one that the console made.")
    by, text = visit.token.name, form.get("message:run", "")
    key = digest([by, form.get("number"), text])  # a form that is sent twice counts once
    try:
        _check_closes_no_unseen_handoff(header, form.get("seen_packet"))
        await visit.client.run(id).send(text, by=by, idempotency_key=key, seen_version=int(seen))
    except Rejected as refusal:
        return await _show(visit, id, refusal=refusal)
    logger.info("message sent", run_id=id, by=by)
    visit.draft.mark_sent("run", "message")
    if visit.draft.typed:
        return await _show(visit, id)
    return RedirectResponse(f"{url(f'/runs/{id}')}#talk", 303)


@router.post("/{id}/stop")
async def stop(visit: SignedIn, id: str) -> Response:
    visit.require("cancel")
    by, note = visit.token.name, visit.form.get("note:stop")
    # A run that has just stopped by itself is a handoff, which may be someone else's to decide.
    has_ended = (await visit.header(id)).place == "ended"
    if has_ended or not await visit.client.run(id).cancel(by=by, note=note):
        why = "The run had already ended, so Stop did nothing."
        return await _show(visit, id, refusal=Rejected("out_of_date", why))
    logger.info("run stopped", run_id=id, by=by)
    visit.draft.mark_sent("stop", "note")
    return await _show(visit, id) if visit.draft.typed else go_to(f"/runs/{id}")


def _check_closes_no_unseen_handoff(header: RunHeader, seen_packet: str | None) -> None:
    if header.handoff and not header.blocks_messages and header.packet_id != seen_packet:
        raise Rejected(
            "out_of_date",
            f"The run has since stopped as {header.state}, so the message was not sent. "
            "Sending it now closes that handoff and reopens the run.",
        )


async def _show(
    visit: Visit, id: str, before: int = 0, refusal: Rejected | None = None
) -> Response:
    header = await visit.header(id)
    steps = list(enumerate(await visit.client.run(id).trace()))
    return visit.page(
        "run",
        refusal,
        run=header,
        info=RunInfo.of(header),
        ending=next(
            (row for _, row in steps[::-1] if row.kind == "ending" and not row.depth), None
        ),
        steps=steps[: before or None][-TRACE_ROWS:],
        before=before,
        below=await visit.store.lists.handoffs_below(id),
        job=await visit.job(header),
        unread=await visit.unread(header),
        stamp=visit.stamp(header),
    )
