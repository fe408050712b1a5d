"""The pages that sign in, with a token or a one-time link, and sign out."""

import re

from fastapi import APIRouter, Request, Response

from roundsman.runtime.logs import get_logger
from roundsman.store.access.tokens import Token, Tokens
from roundsman_dispatcher.console.context import COOKIE, SignedIn
from roundsman_dispatcher.console.rendering import ROOT, redirect, render
from roundsman_dispatcher.console.security import is_cross_site, read_form

SESSION_S = 12 * 3600
MAX_FORM_BYTES = 4096

_PAGE = re.compile(r"(/[\w-]+)+", re.ASCII)

router = APIRouter()
logger = get_logger(__name__)


@router.get("/sign-in")
async def sign_in_page(request: Request, code: str = "", then: str = "") -> Response:
    # A link on another site gets a button first, or that site could choose who is signed in.
    if code and not is_cross_site(request):
        return await _follow_link(request, code)
    return render("sign_in", ctx=None, code=code, then=then, why=None)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await read_form(request, MAX_FORM_BYTES)
    if code := form.get("code"):
        return await _follow_link(request, code)
    then = form.get("then", "")
    if token := await _tokens(request).check(form.get("token", "").strip()):
        return await _begin_session(request, token, then)
    return _rejected("That token is unknown, or was revoked.", then)


@router.post("/sign-out")
async def sign_out(ctx: SignedIn) -> Response:
    await ctx.store.tokens.check_pass("session", ctx.session, spend=True)
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE, path=ROOT)
    return response


async def _follow_link(request: Request, code: str) -> Response:
    if token := await _tokens(request).check_pass("link", code, spend=True):
        return await _begin_session(request, token)
    if await _tokens(request).check_pass("session", request.cookies.get(COOKIE, "")):
        return redirect("/")
    return _rejected("That link was already used, or has expired.")


async def _begin_session(request: Request, token: Token, then: str = "") -> Response:
    logger.info("console sign-in", by=token.name)
    response = redirect(then if _PAGE.fullmatch(then) else "/")
    response.set_cookie(
        COOKIE,
        await _tokens(request).issue_pass(token, "session", SESSION_S),
        max_age=SESSION_S,
        path=ROOT,
        httponly=True,
        samesite="lax",  # so that a link in an alert opens its packet
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )
    return response


def _rejected(why: str, then: str = "") -> Response:
    return render("sign_in", 403, ctx=None, code="", then=then, why=why)


def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.store.tokens
    return tokens
