"""Stops other sites from posting to the console, framing it, or running scripts in it."""

from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Form = dict[str, str]

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class SecurityHeaders:
    """Middleware that adds the security and cache headers to every response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                is_asset = "etag" in headers
                headers["Cache-Control"] = "no-cache" if is_asset else "no-store"
            await send(message)

        await self._app(scope, receive, send_safely)


def is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Over plain HTTP, browsers send only the origin.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def is_over_tls(request: Request) -> bool:
    """Whether the browser uses HTTPS, even if the proxy does not say so."""
    provider, headers = request.app.state.provider, request.headers
    if provider and "/sign-in/" in request.url.path:
        return bool(provider.public_url.startswith("https:"))  # single sign-on is only there
    origin = headers.get("origin", "").partition(":")[0]
    return "https" in (request.url.scheme, headers.get("x-forwarded-proto"), origin)


async def read_form(request: Request, max_bytes: int) -> Form:
    """Read a posted form. Refuse one that is too large, or that comes from another site."""
    if is_cross_site(request):
        raise HTTPException(403, "This form was sent from another site.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, f"A form may hold at most {max_bytes} bytes.")
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    return {name: value.replace("\r\n", "\n") for name, value in fields}
