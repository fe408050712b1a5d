"""The list of schedules, with the buttons that pause, resume and fire each."""

from typing import Literal

from fastapi import APIRouter, Response

from roundsman import Rejected
from roundsman.runtime.logs import get_logger
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter(prefix="/schedules")
logger = get_logger(__name__)


@router.get("")
async def schedules_page(ctx: SignedIn) -> Response:
    ctx.require("read")
    return await _show(ctx)


@router.post("/{id}/{verb}")
async def act(ctx: SignedIn, id: str, verb: Literal["pause", "resume", "fire"]) -> Response:
    ctx.require("schedules")
    by, then = ctx.token.name, "/schedules"
    try:
        await ctx.schedule(id)
        if verb == "pause":
            await ctx.client.pause_schedule(id, by=by)
        elif verb == "resume":
            await ctx.client.resume_schedule(id)
        else:  # a form that is sent twice starts one run
            run = await ctx.client.fire_schedule(id, idempotency_key=ctx.form.get("key"))
            then = f"/runs/{run.id}"
    except Rejected as rejection:
        return await _show(ctx, rejection)
    logger.info("schedule operated", schedule=id, action=verb, by=by)
    return redirect(then)


async def _show(ctx: PageContext, rejection: Rejected | None = None) -> Response:
    schedules = await ctx.client.schedules(tenant=ctx.tenant())
    return ctx.page("schedules", rejection, schedules=schedules, key=ctx.store.random_hex(8))
