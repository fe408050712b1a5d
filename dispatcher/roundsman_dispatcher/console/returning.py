"""Brings a person back, after signing in, to the page that they were on and the text on it."""

import base64
import hmac
import json
import re
import secrets
from urllib.parse import parse_qsl

from cryptography.fernet import Fernet
from fastapi import Request, Response

from roundsman.store.access.drafts import Drafts
from roundsman.store.store import Store
from roundsman_dispatcher.console.forms import Draft
from roundsman_dispatcher.console.rendering import ROOT, url
from roundsman_dispatcher.console.security import Form, is_over_tls

BROWSER_COOKIE = "roundsman_browser"
BROWSER_S = 30 * 86_400
MAX_DRAFT_BYTES = 1_000_000
RESTORE = "restore"
"""The query parameter that makes a page show the text that was kept for it."""
FILTERS = ("reason", "agent", "tenant")

_PATH = re.compile(r"/|(/[\w-]+)+", re.ASCII)


def page_address(then: str, /, **changes: str) -> str:
    """A page's path and query, without `ROOT`. What is no page of the console becomes its first."""
    path, _, query = then.partition("?")
    if not _PATH.fullmatch(path) or path.startswith("/sign-"):
        return "/"
    return url(path, **dict(parse_qsl(query)) | changes).removeprefix(ROOT)


def page_of(request: Request, form: Form) -> str:
    """The page that was asked for, or that a form was on, with the filters that were on screen."""
    if request.method == "GET":
        return page_address(f"{request.url.path.removeprefix(ROOT)}?{request.url.query}")
    changes = {name: form[name] for name in FILTERS if name in form}
    return page_address(form.get("page", ""), **changes)


def set_cookie(
    request: Request, response: Response, name: str, value: str, ttl_s: int, path: str = ""
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=ttl_s,
        path=ROOT + path,
        httponly=True,
        samesite="lax",  # so that a link in an alert opens its packet
        secure=is_over_tls(request),
    )


async def remember_browser(request: Request, response: Response) -> None:
    """Let this browser leave drafts, also once its session is over."""
    is_known = await _drafts(request).is_allowed()
    secret = request.cookies[BROWSER_COOKIE] if is_known else secrets.token_urlsafe(32)
    await _drafts(request, secret).allow(BROWSER_S)
    set_cookie(request, response, BROWSER_COOKIE, secret, BROWSER_S)


async def keep_draft(request: Request, page: str, draft: Draft) -> str | None:
    """Keep what was typed on a page. Return the address that shows it, if it could be kept."""
    text, drafts = json.dumps(draft.typed, ensure_ascii=False).encode(), _drafts(request)
    if not draft.typed or len(text) > MAX_DRAFT_BYTES:
        return None
    is_kept = await drafts.keep(page.partition("?")[0], _cipher(request).encrypt(text).decode())
    return page_address(page, **{RESTORE: "1"}) if is_kept else None


async def kept_draft(request: Request) -> Draft:
    if RESTORE not in request.query_params:
        return Draft()
    kept = await _drafts(request).read(request.url.path.removeprefix(ROOT))
    return Draft(json.loads(_cipher(request).decrypt(kept))) if kept else Draft()


async def forget_drafts(request: Request) -> None:
    await _drafts(request).forget()


def _drafts(request: Request, secret: str = "") -> Drafts:
    store: Store = request.app.state.store
    return store.tokens.drafts(secret or request.cookies.get(BROWSER_COOKIE, ""))


def _cipher(request: Request) -> Fernet:
    """Only the browser has the key, since nothing has checked the text for secrets yet."""
    key = hmac.digest(request.cookies.get(BROWSER_COOKIE, "").encode(), b"drafts", "sha256")
    return Fernet(base64.urlsafe_b64encode(key))
