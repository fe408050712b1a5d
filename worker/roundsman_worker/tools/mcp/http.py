"""Streamable HTTP, with the credential attached on the way out."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.runtime.credentials import server_id
from roundsman_worker.tools.mcp import errors
from roundsman_worker.tools.mcp.errors import Carried

CONNECT_TIMEOUT_S = 5
KEEP_ALIVE_S = 2
"""Shorter than servers keep a socket, since a write on one that is closing would be in doubt."""

_tls = cache(httpx2.create_ssl_context)


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str], token: str | None) -> AsyncIterator[Any]:
    private = httpx2.Headers(headers)
    if token:
        private["authorization"] = f"Bearer {token}"
    async with (
        _Client(url, private) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _Client(httpx2.AsyncClient):
    """One for each session, so that not even a cookie passes from one tenant to another."""

    def __init__(self, url: str, private: httpx2.Headers) -> None:
        super().__init__(
            verify=_tls(),
            headers={"accept-encoding": "identity"},  # so that an answer's size is what it seems
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_S),
        )
        self._server, self._private = server_id(str(httpx2.URL(url))), private

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # Only a POST carries a call. A GET that fails may be the resumption of one that has run.
        is_post = request.method == "POST"
        if self._private and server_id(str(request.url)) != self._server:
            why = "The server redirects to another URL, and its credential is not sent there."
            raise Carried(ToolError(why) if is_post else errors.NoAnswer(why))
        request.headers.update(self._private)
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            if not is_post:
                raise
            why = f"The server could not be reached ({type(error).__name__})."
            raise Carried(TransientError(why)) from None
        if is_post and (failure := _failure(response)):
            await response.aclose()
            raise Carried(failure)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)
        return response


def _failure(response: httpx2.Response) -> Exception | None:
    """The SDK would report all of these alike. Other statuses are left to it."""
    said = f"The server answered HTTP {response.status_code}."
    match response.status_code:
        case 401:
            return errors.Unauthorized()
        case 400 | 404 if MCP_SESSION_ID in response.request.headers:
            return errors.SessionLost()
        case 402 | 403 | 413:
            return ToolError(said)
        case 408 | 429:
            return TransientError(said)
        case 502 | 503 | 504:  # a proxy says these of a request that it has passed on, too
            return errors.NoAnswer(said)
    if response.headers.get("content-encoding", "identity") != "identity":
        return errors.BadAnswer("The server's answer is compressed, though it was asked not to be.")
    return None


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = errors.MAX_MESSAGE_BYTES
        async for chunk in self._stream:
            if (room := room - len(chunk)) < 0:
                raise errors.too_large()
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
