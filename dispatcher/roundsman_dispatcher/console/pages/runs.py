"""Each run's page, with its live trace."""

import re
from typing import Annotated, get_args

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse, RedirectResponse

from roundsman import Rejected, RunInfo
from roundsman.client.reading import tightest_shared_cap
from roundsman.client.signals import open_waits
from roundsman.client.traces import read_story
from roundsman.core.delays import Delay
from roundsman.core.log import Deltas
from roundsman.core.log.states import WaitKind
from roundsman.core.values import digest
from roundsman.core.views.display import typed_value
from roundsman.core.views.trace import TraceRow
from roundsman.runtime.logs import get_logger
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.schedule.delays import read_delay
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.pages import values
from roundsman_dispatcher.console.rendering import redirect, url

TRACE_ROWS = 200
LONG_POLL_S = 1

Count = Annotated[int, Query(ge=0, le=10**12)]

router = APIRouter(prefix="/runs")
router.include_router(values.router)
logger = get_logger(__name__)


@router.get("/{id}")
async def run_page(ctx: SignedIn, id: str, before: Count = 0, seen: str = "") -> Response:
    """Show a run with its latest steps, or with those before a given one."""
    if seen and seen == await _fingerprint(ctx, await ctx.header(id)):
        return Response(status_code=204)
    return await _show(ctx, id, before)


@router.get("/{id}/news")
async def news(ctx: SignedIn, id: str, version: Count, position: Count, seen: str = "") -> Response:
    """Long-poll for the model's text after a position in the log, and for any change to the page.

    It waits only a moment, so a revoked token or a stopping dispatcher has no stream to end.
    """
    text, reset, stepped = "", False, await _fingerprint(ctx, await ctx.header(id)) != seen
    if not stepped:
        await ctx.store.runs.await_item(id, version, position, LONG_POLL_S)
    for line in (await ctx.store.runs.read_page(id, f"{version}-{position + 1}")).items:
        if line.version > version:
            stepped = True
            break
        if line.kind == "child":  # its steps belong in this trace, and its text on its own page
            stepped |= line.text.endswith("-0")
        else:
            for kind, piece in parse(Deltas, line.text).pieces:
                if kind == "reset":
                    text, reset = "", True
                elif kind == "text_delta":
                    text += piece
        position = line.position
    return JSONResponse({"stepped": stepped, "reset": reset, "text": text, "position": position})


@router.get("/{id}/files/{file_id}")
async def attachment(ctx: SignedIn, id: str, file_id: str) -> Response:
    for file in (await ctx.job(await ctx.header(id))).attachments:
        if file.digest == file_id:
            return values.file_response(file, (await ctx.store.runs.files(id))[file_id])
    raise HTTPException(404, "The run has no such attachment.")


@router.post("/{id}/messages")
async def send(ctx: SignedIn, id: str) -> Response:
    ctx.require("send")
    header, form = await ctx.header(id), ctx.form
    if not re.fullmatch(r"[0-9]{1,12}", seen := form.get("seen_version", "")):
        raise HTTPException(400, "The form is not one that the console made.")
    by, text = ctx.token.name, form.get("message:run", "")
    key = digest([by, form.get("number"), text])  # a form that is sent twice counts once
    try:
        _check_closes_no_unseen_handoff(header, form.get("seen_packet"))
        await ctx.client.run(id).send(text, by=by, idempotency_key=key, seen_version=int(seen))
    except Rejected as rejection:
        return await _show(ctx, id, rejection=rejection)
    logger.info("message sent", run_id=id, by=by)
    ctx.draft.mark_sent("run", "message")
    if ctx.draft.typed:
        return await _show(ctx, id)
    return RedirectResponse(f"{url(f'/runs/{id}')}#talk", 303)


@router.post("/{id}/waits/{run_id}/{action_id}")
async def end_wait(ctx: SignedIn, id: str, run_id: str, action_id: str) -> Response:
    """Answer a question of the run or of a sub-agent, or send the signal that it waits for."""
    ctx.require("send")
    waiting, about = await ctx.header(run_id), f"{run_id}/{action_id}"
    text, run = ctx.form.get(f"answer:{about}", ""), ctx.client.run(run_id)
    by, key = ctx.token.name, digest([ctx.token.name, about, text])
    # Not the header's own list: that has a wait until a worker has taken its signal, and a second
    # signal would be kept for the next wait.
    waits = {f"{w.run_id}/{w.action_id}": w for _, w in await open_waits(ctx.store, waiting)}
    try:
        if not (wait := waits.get(about)):
            raise Rejected("out_of_date", "That wait is already over, so this was not sent.")
        if wait.question and not text.strip():
            raise Rejected("invalid_payload", "Type an answer first.")
        value = typed_value(text, wait.expects) if text else None
        if wait.name:
            await run.signal(wait.name, value, by=by, idempotency_key=key)
        else:
            await run.answer(value, action_id=action_id, run_id=run_id, by=by, idempotency_key=key)
    except Rejected as rejection:
        return await _show(ctx, id, rejection=rejection)
    logger.info("wait ended", run_id=run_id, action_id=action_id, by=by)
    ctx.draft.mark_sent(about, "answer")
    return await _show(ctx, id) if ctx.draft.typed else redirect(f"/runs/{id}")


@router.post("/{id}/stop")
async def stop(ctx: SignedIn, id: str) -> Response:
    ctx.require("cancel")
    by, note = ctx.token.name, ctx.form.get("note:stop")
    # A run that has just stopped by itself is a handoff, which may be someone else's to decide.
    has_ended = (await ctx.header(id)).place == "ended"
    if has_ended or not await ctx.client.run(id).cancel(by=by, note=note):
        why = "The run had already ended, so Stop did nothing."
        return await _show(ctx, id, rejection=Rejected("out_of_date", why))
    logger.info("run stopped", run_id=id, by=by)
    ctx.draft.mark_sent("stop", "note")
    return await _show(ctx, id) if ctx.draft.typed else redirect(f"/runs/{id}")


def _check_closes_no_unseen_handoff(header: RunHeader, seen_packet: str | None) -> None:
    if header.handoff and not header.blocks_messages and header.packet_id != seen_packet:
        raise Rejected(
            "out_of_date",
            f"The run has since stopped as {header.state}, so the message was not sent. "
            "Sending it now closes that handoff and reopens the run.",
        )


async def _fingerprint(ctx: PageContext, header: RunHeader) -> str:
    """A run in the queue writes nothing when its last worker leaves, but its page changes."""
    delay = await read_delay(ctx.store.runs, header)
    return digest([ctx.fingerprint(header), delay and delay.purpose])


async def _delays(
    ctx: PageContext, header: RunHeader, rows: list[TraceRow]
) -> list[tuple[Delay, list[str]]]:
    """What the run and its sub-agents wait for, each with the ids of those that do.

    A wait that a tool has opened is left out, since it has a card of its own.
    """
    runs = ctx.store.runs
    below = [row.child_id for row in rows if row.child_id and row.status == "planned"]
    headers = [header, *(await runs.headers(below) if below else ())]
    delays = await ctx.store.each(lambda each: read_delay(runs, each), headers)
    alike: dict[str, tuple[Delay, list[str]]] = {}
    for run, delay in zip(headers, delays, strict=True):
        if delay and delay.kind not in get_args(WaitKind):
            alike.setdefault(delay.purpose, (delay, []))[1].append(run.id)
    return list(alike.values())


async def _show(
    ctx: PageContext, id: str, before: int = 0, rejection: Rejected | None = None
) -> Response:
    header = await ctx.header(id)
    fingerprint = await _fingerprint(ctx, header)  # first, so that no later change is missed
    story, job = await read_story(ctx.store, header), await ctx.job(header)
    steps = list(enumerate(story.rows))
    return ctx.page(
        "run",
        rejection,
        run=header,
        info=RunInfo.of(header),
        waits=[wait for _, wait in await open_waits(ctx.store, header)],
        ending=next(
            (row for _, row in steps[::-1] if row.kind == "ending" and not row.depth), None
        ),
        steps=steps[: before or None][-TRACE_ROWS:],
        before=before,
        below=await ctx.store.lists.handoffs_below(id),
        job=job,
        history=[message.model_dump() for message in job.history],
        story=story,
        shared=await tightest_shared_cap(ctx.store, header),
        delays=await _delays(ctx, header, story.rows),
        unread=await ctx.unread(header),
        fingerprint=fingerprint,
    )
