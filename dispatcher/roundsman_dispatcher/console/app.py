"""The console's routes, and the pages that stand for its errors."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from roundsman.client import AsyncClient
from roundsman.core.errors import ArchiveUnavailable, Rejected, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.store import Store
from roundsman_dispatcher.console import handoffs, overview, packets, runs, signing_in
from roundsman_dispatcher.console.drafts import Draft
from roundsman_dispatcher.console.guard import SafeHeaders, read_form
from roundsman_dispatcher.console.pages import ROOT, go_to, render, status_of
from roundsman_dispatcher.console.visit import SignedOut, Visit

MAX_STRANGER_BYTES = 1_000_000

logger = get_logger(__name__)


def build_console(store: Store) -> FastAPI:
    problems = (
        HTTPException,
        Rejected,
        RequestValidationError,
        StoreUnavailable,
        ArchiveUnavailable,
    )
    console = FastAPI(
        openapi_url=None,
        exception_handlers={SignedOut: _ask_to_sign_in, **dict.fromkeys(problems, _explain)},
    )
    console.state.store, console.state.client = store, AsyncClient(store=store)
    console.add_middleware(SafeHeaders)
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for part in (signing_in, handoffs, packets, runs, overview):
        console.include_router(part.router)
    return console


async def _ask_to_sign_in(request: Request, _: Exception) -> Response:
    if (draft := await _unsent(request)).typed:
        why = "You were signed out, so nothing was done. Copy your text before you sign in."
        return render("sign_in", 403, visit=None, code="", then="", why=why, draft=draft)
    wanted = request.url.path.removeprefix(ROOT) if request.method == "GET" else None
    return go_to("/sign-in", then=None if wanted == "/" else wanted)


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            status, why = error.status_code, error.detail
        case Rejected():
            status, why = status_of(error), error.message
        case StoreUnavailable():
            status, why = 503, "The store is not answering. Try again in a moment."
            if request.method == "POST":
                why = "The store is not answering. Look whether this took effect, once it is back."
        case ArchiveUnavailable():
            logger.warning("archive unavailable", error=str(error))
            status, why = 503, "This run is archived, and the archive is not answering."
        case _:
            status, why = 400, "The address is not one that the console made."
    visit, draft = getattr(request.state, "visit", None), await _unsent(request)
    heading = HTTPStatus(status).phrase
    return render("problem", status, visit=visit, draft=draft, heading=heading, why=why)


async def _unsent(request: Request) -> Draft:
    """What was typed into a form that failed, so that the page can hand it back."""
    visit: Visit | None = getattr(request.state, "visit", None)
    if visit is not None:
        return visit.draft
    if request.method == "POST" and request.url.path != f"{ROOT}/sign-in":
        with suppress(HTTPException):
            return Draft.of(await read_form(request, MAX_STRANGER_BYTES))
    return Draft()
