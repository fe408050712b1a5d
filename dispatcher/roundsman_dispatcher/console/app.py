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
from roundsman_dispatcher.console.context import PageContext, SignedOut
from roundsman_dispatcher.console.filters import Respelled, read_filters
from roundsman_dispatcher.console.forms import Draft
from roundsman_dispatcher.console.pages import (
    batches,
    handoffs,
    overview,
    packets,
    run_list,
    runs,
    schedules,
    sign_in,
)
from roundsman_dispatcher.console.rendering import ROOT, redirect, render, status_of
from roundsman_dispatcher.console.security import SecurityHeaders, read_form

PAGES = (sign_in, batches, handoffs, packets, run_list, runs, schedules, overview)
WITH_FILTERS = (handoffs, run_list, overview)
ERRORS = (HTTPException, Rejected, RequestValidationError, StoreUnavailable, ArchiveUnavailable)
MAX_SIGNED_OUT_FORM_BYTES = 1_000_000

logger = get_logger(__name__)


def mount_console(app: FastAPI, store: Store) -> None:
    """Add the console as an app of its own, so that its errors are pages and the API's are JSON."""
    handlers: dict[Any, Any] = {SignedOut: _ask_to_sign_in, **dict.fromkeys(ERRORS, _error_page)}
    handlers[Respelled] = _go_to_stored_names
    console = FastAPI(openapi_url=None, exception_handlers=handlers)
    console.state.store, console.state.client = store, AsyncClient(store=store)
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


async def _go_to_stored_names(_: Request, respelled: Respelled) -> Response:
    return RedirectResponse(respelled.address, 303)


async def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    if (draft := await _unsent(request)).typed:
        why = "You were signed out, so nothing was done. Copy your text before you sign in."
        return render("sign_in", 403, ctx=None, code="", then="", why=why, draft=draft)
    wanted = request.url.path.removeprefix(ROOT) if request.method == "GET" else None
    return redirect("/sign-in", then=None if wanted == "/" else wanted)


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
    ctx, draft = getattr(request.state, "ctx", None), await _unsent(request)
    heading = HTTPStatus(status).phrase
    return render("problem", status, ctx=ctx, draft=draft, heading=heading, why=why)


async def _unsent(request: Request) -> Draft:
    """What was typed into a form that failed, so that the error page can show it again."""
    ctx: PageContext | None = getattr(request.state, "ctx", None)
    if ctx is not None:
        return ctx.draft
    if request.method == "POST" and request.url.path != f"{ROOT}/sign-in":
        with suppress(HTTPException):
            return Draft.of(await read_form(request, MAX_SIGNED_OUT_FORM_BYTES))
    return Draft()
