"""The console's application, and its error pages."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from roundsman.client import AsyncClient
from roundsman.core.errors import ArchiveUnavailable, Rejected, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.store import Store
from roundsman_dispatcher.console.context import EarlierSession, PageContext, SignedOut
from roundsman_dispatcher.console.filters import Moved, read_filters
from roundsman_dispatcher.console.forms import Draft
from roundsman_dispatcher.console.pages import (
    batches,
    handoffs,
    overview,
    packets,
    requests,
    run_list,
    runs,
    schedules,
    sign_in,
)
from roundsman_dispatcher.console.rendering import ROOT, redirect, render, status_of
from roundsman_dispatcher.console.returning import keep_draft, page_of
from roundsman_dispatcher.console.security import Form, SecurityHeaders, read_form
from roundsman_dispatcher.sign_on.provider import Provider

PAGES = (sign_in, batches, handoffs, packets, run_list, runs, requests, schedules, overview)
WITH_FILTERS = (handoffs, run_list, overview)
ERRORS = (HTTPException, Rejected, RequestValidationError, StoreUnavailable, ArchiveUnavailable)
MAX_SIGNED_OUT_FORM_BYTES = 1_000_000

_COPY_IT = "Copy your text before you go on."

logger = get_logger(__name__)


def mount_console(app: FastAPI, store: Store, provider: Provider | None = None) -> None:
    """Add the console as an app of its own, so that its errors are pages and the API's are JSON."""
    handlers: dict[Any, Any] = {
        SignedOut: _ask_to_sign_in,
        EarlierSession: _offer_page_again,
        Moved: _follow_move,
        **dict.fromkeys(ERRORS, _error_page),
    }
    console = FastAPI(openapi_url=None, exception_handlers=handlers)
    console.state.store, console.state.client = store, AsyncClient(store=store)
    console.state.provider = provider
    console.add_middleware(SecurityHeaders)
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for page in PAGES:
        before = [Depends(read_filters)] if page in WITH_FILTERS else []
        console.include_router(page.router, dependencies=before)

    @app.get("/", include_in_schema=False)
    @app.get(ROOT, include_in_schema=False)
    async def open_console() -> Response:
        return redirect("/")

    app.mount(ROOT, console)


async def _follow_move(_: Request, moved: Moved) -> Response:
    return RedirectResponse(moved.address, 303)


async def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    form = await _unread_form(request)
    page, draft = page_of(request, form), Draft.of(form)
    if not draft.typed:
        return redirect("/sign-in", then=None if page == "/" else page)
    with_text = await _kept(request, page, draft)
    advice = "Your text will be back once you sign in." if with_text else _COPY_IT
    why = f"You were signed out, so nothing was done. {advice}"
    return sign_in.ask_to_sign_in(request, 403, why, with_text or page, draft=draft)


async def _offer_page_again(request: Request, _: Exception) -> Response:
    ctx: PageContext = request.state.ctx
    with_text = await _kept(request, ctx.here, ctx.draft)
    why = "This form is from an earlier sign-in, so nothing was done."
    if ctx.draft.typed:
        why += " Your text will be on the page." if with_text else f" {_COPY_IT}"
    shown = {"heading": "Not sent", "why": why, "back": with_text or ctx.here}
    return render("problem", 403, ctx=ctx, draft=ctx.draft, **shown)


async def _kept(request: Request, page: str, draft: Draft) -> str | None:
    with suppress(StoreUnavailable):
        return await keep_draft(request, page, draft)
    return None


async def _error_page(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            status, why = error.status_code, error.detail
        case Rejected():
            status, why = status_of(error), error.message
        case StoreUnavailable():
            status, why = 503, "The store is not answering. Try again in a moment."
            if request.method == "POST":
                why = "The store is not answering. Once it is back, check whether this took effect."
        case ArchiveUnavailable():
            logger.warning("archive unavailable", error=str(error))
            status, why = 503, "This run is archived, and the archive is not answering."
        case _:
            status, why = 400, "The address is not one that the console made."
    ctx: PageContext | None = getattr(request.state, "ctx", None)
    draft = ctx.draft if ctx else Draft.of(await _unread_form(request))
    heading = HTTPStatus(status).phrase
    return render("problem", status, ctx=ctx, draft=draft, heading=heading, why=why, back=None)


async def _unread_form(request: Request) -> Form:
    """A form that failed before it was read, so that what was typed can be shown again."""
    if request.method == "POST" and request.url.path not in (f"{ROOT}/sign-in", f"{ROOT}/sign-out"):
        with suppress(HTTPException):
            return await read_form(request, MAX_SIGNED_OUT_FORM_BYTES)
    return {}
