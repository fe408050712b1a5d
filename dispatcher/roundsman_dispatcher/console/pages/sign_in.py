"""The pages that sign in, with a token, a one-time link or single sign-on, and sign out."""

from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from roundsman.runtime.logs import get_logger
from roundsman.store.access.tokens import Person, Token, Tokens, hash_of
from roundsman_dispatcher.console.context import COOKIE, SignedIn, signed_in_as
from roundsman_dispatcher.console.rendering import ROOT, redirect, render
from roundsman_dispatcher.console.returning import (
    forget_drafts,
    keep_draft,
    page_address,
    remember_browser,
    set_cookie,
)
from roundsman_dispatcher.console.security import is_cross_site, read_form
from roundsman_dispatcher.sign_on.provider import CALLBACK as PROVIDER_CALLBACK
from roundsman_dispatcher.sign_on.provider import Attempt, Provider, ProviderError
from roundsman_dispatcher.sign_on.rules import NotAdmitted

SESSION_S = 12 * 3600
ATTEMPT_S = 900
MAX_FORM_BYTES = 4096
MAX_ADDRESS_IN_COOKIE = 3000
CALLBACK = PROVIDER_CALLBACK.removeprefix(ROOT)

router = APIRouter()
logger = get_logger(__name__)


@router.get("/sign-in")
async def sign_in_page(request: Request, code: str = "", then: str = "") -> Response:
    # A link on another site gets a button first, or that site could choose who is signed in.
    if code and not is_cross_site(request):
        return await _follow_link(request, code)
    if then and not code and await signed_in_as(request):  # in another tab, meanwhile
        return _go_on(then)
    return ask_to_sign_in(request, then=then, code=code)


@router.post("/sign-in")
async def sign_in(request: Request, then: str = "") -> Response:
    form = await read_form(request, MAX_FORM_BYTES)
    if code := form.get("code"):
        return await _follow_link(request, code)
    if token := await _tokens(request).check(form.get("token", "").strip()):
        return await _begin_session(request, token, then)
    return ask_to_sign_in(request, 403, "That token is unknown, or was revoked.", then)


@router.post("/sign-in/again")
async def sign_in_again(request: Request, ctx: SignedIn) -> Response:
    """Any form that is sent while signed out leads to signing in. This one does nothing else."""
    return _go_on(await keep_draft(request, ctx.here, ctx.draft) or ctx.here)


@router.get("/sign-in/start")
async def start_sign_on(request: Request, then: str = "", anew: bool = False) -> Response:
    """Send the browser to the provider. It carries the attempt, so any dispatcher can finish it."""
    try:
        address, attempt = await _provider(request).start(anew=anew)
    except ProviderError as error:
        return _sign_on_failed(request, error, then)
    then = page_address(then)
    if len(urlencode({"then": then})) > MAX_ADDRESS_IN_COOKIE:
        then = then.partition("?")[0][:MAX_ADDRESS_IN_COOKIE]
    response = RedirectResponse(address, 303)
    carried = urlencode({"nonce": attempt.nonce, "verifier": attempt.verifier, "then": then})
    set_cookie(request, response, _cookie_of(attempt.state), carried, ATTEMPT_S, path=CALLBACK)
    return response


@router.get(CALLBACK)
async def finish_sign_on(request: Request, state: str = "") -> Response:
    provider = _provider(request)
    carried = dict(parse_qsl(request.cookies.get(_cookie_of(state), "")))
    if carried.keys() != {"nonce", "verifier", "then"}:
        if await signed_in_as(request):  # the back button
            return redirect("/")
        why = "That sign-in took too long, or began in another browser. Try again."
        return ask_to_sign_in(request, 403, why)
    attempt, then = Attempt(state, carried["nonce"], carried["verifier"]), carried["then"]
    try:
        claims = await provider.finish(attempt, request.query_params)
        response = await _begin_session(request, provider.rules.admit(claims), then)
    except (ProviderError, NotAdmitted) as error:
        response = _sign_on_failed(request, error, then)
    response.delete_cookie(_cookie_of(state), path=ROOT + CALLBACK)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """It needs no CSRF token, which an old tab lacks. `read_form` keeps other sites out."""
    await read_form(request, MAX_FORM_BYTES)
    await _tokens(request).check_pass("session", request.cookies.get(COOKIE, ""), spend=True)
    await forget_drafts(request)
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE, path=ROOT)
    return response


def ask_to_sign_in(
    request: Request, status: int = 200, why: str = "", then: str = "", **more: object
) -> Response:
    provider: Provider | None = request.app.state.provider
    values = {"code": "", "was_refused": False, "public_url": provider and provider.public_url}
    return render("sign_in", status, ctx=None, why=why, then=then, **values | more)


async def _follow_link(request: Request, code: str) -> Response:
    if token := await _tokens(request).check_pass("link", code, spend=True):
        return await _begin_session(request, token)
    if await signed_in_as(request):
        return redirect("/")
    return ask_to_sign_in(request, 403, "That link was already used, or has expired.")


async def _begin_session(request: Request, token: Token, then: str = "") -> Response:
    logger.info("console sign-in", by=token.name, role=token.role, tenant=token.tenant)
    tokens, response = _tokens(request), _go_on(then)
    ttl_s = _provider(request).session_s if isinstance(token, Person) else SESSION_S
    # Or signing out would leave the session before this one valid.
    await tokens.check_pass("session", request.cookies.get(COOKIE, ""), spend=True)
    set_cookie(request, response, COOKIE, await tokens.issue_pass(token, "session", ttl_s), ttl_s)
    await remember_browser(request, response)
    return response


def _sign_on_failed(request: Request, error: ProviderError | NotAdmitted, then: str) -> Response:
    logger.warning("single sign-on failed", error=str(error))
    status = 403 if isinstance(error, NotAdmitted) else 502
    return ask_to_sign_in(request, status, str(error), then, was_refused=status == 403)


def _go_on(then: str) -> Response:
    return RedirectResponse(ROOT + page_address(then), 303)


def _cookie_of(state: str) -> str:
    """One for each attempt, so that two tabs can sign in at once."""
    return f"roundsman_attempt_{hash_of(state)[:32]}"


def _provider(request: Request) -> Provider:
    provider: Provider | None = request.app.state.provider
    if provider is None:
        raise HTTPException(404, "Single sign-on is not set up.")
    return provider


def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.store.tokens
    return tokens
