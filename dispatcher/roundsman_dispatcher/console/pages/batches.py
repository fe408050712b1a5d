"""The list of batches, and a batch's page with the forms that resume, retry and cancel it."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from roundsman.client.batch_handoffs import checked_cap
from roundsman.client.handoffs import BulkResult
from roundsman.core.errors import Rejected
from roundsman.runtime.logs import get_logger
from roundsman.store.batches import run_id_in
from roundsman.store.lists import Page
from roundsman_dispatcher.console.context import PageContext, SignedIn
from roundsman_dispatcher.console.rendering import redirect

router = APIRouter(prefix="/batches")
logger = get_logger(__name__)

JOBS_SHOWN = 50


@router.get("")
async def batches_page(ctx: SignedIn, cursor: str = "") -> Response:
    ctx.require("read")
    page = await ctx.store.batches.page(tenant=ctx.tenant(), cursor=cursor)
    return ctx.page("batches", page=page, cursor=cursor)


@router.get("/{id}")
async def batch_page(ctx: SignedIn, id: str, cursor: Annotated[int, Query(ge=0)] = 0) -> Response:
    return await _show(ctx, id, cursor)


@router.post("/{id}")
async def act(ctx: SignedIn, id: str) -> Response:
    verb, by, retried = ctx.form.get("verb"), ctx.token.name, None
    ctx.require("cancel" if verb == "cancel" else "handoffs")
    batch = ctx.client.batch((await ctx.batch(id)).id)
    try:
        match verb:
            case "cancel":
                await batch.cancel(by=by)
            case "resume":
                typed = ctx.form.get("max_cost_usd:resume", "").strip()
                await batch.resume(max_cost_usd=checked_cap(typed) if typed else None, by=by)
            case "retry":
                retried = await batch.retry_failed(by=by)
            case _:
                raise Rejected("not_an_option", f"{verb!r} is not something to do with a batch.")
    except Rejected as rejection:
        return await _show(ctx, id, rejection=rejection)
    logger.info("batch changed", batch_id=id, verb=verb, by=by)
    return await _show(ctx, id, retried=retried) if retried else redirect(f"/batches/{id}")


async def _show(
    ctx: PageContext,
    id: str,
    cursor: int = 0,
    rejection: Rejected | None = None,
    retried: BulkResult | None = None,
) -> Response:
    ctx.require("read")
    batch = await ctx.batch(id)
    end = min(cursor + JOBS_SHOWN, batch.total)
    runs = await ctx.store.runs.headers([run_id_in(id, index) for index in range(cursor, end)])
    page = Page(runs, str(end) if end < batch.total else None)
    return ctx.page("batch", rejection, batch=batch, page=page, cursor=cursor, retried=retried)
