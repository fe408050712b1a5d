"""The two transports to an MCP server: streamable HTTP, and a child process's stdio."""

import asyncio
import json
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.values import encodable
from roundsman.runtime.credentials import server_id
from roundsman.runtime.logs import get_logger
from roundsman.runtime.scrubbing import Scrubber
from roundsman.toolsets import MCP
from roundsman_worker.tools.mcp.session import (
    MAX_MESSAGE_BYTES,
    BadAnswer,
    NoAnswer,
    SessionLost,
    Unauthorized,
    WrappedError,
    too_large,
)

CONNECT_TIMEOUT_S = 5
KEEP_ALIVE_S = 2
"""How long an idle socket is reused. A write on one that the server is closing is in doubt."""

_tls = cache(httpx2.create_ssl_context)

GRACE_S = 2
STDERR_TAIL_BYTES = 100_000
STDERR_LOGGED_CHARS = 2000

# Its input is a pipe from the worker, which closes however the worker ends.
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -s KILL 0")

logger = get_logger(__name__)


@asynccontextmanager
async def http_transport(
    url: str, headers: Mapping[str, str], token: str | None
) -> AsyncIterator[Any]:
    """Connect over streamable HTTP, with the credential attached to each request."""
    secret_headers = httpx2.Headers(headers)
    if token:
        secret_headers["authorization"] = f"Bearer {token}"
    async with (
        _HttpClient(url, secret_headers) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _HttpClient(httpx2.AsyncClient):
    """One session's HTTP client. Not even a cookie passes from one tenant to another."""

    def __init__(self, url: str, secret_headers: httpx2.Headers) -> None:
        super().__init__(
            verify=_tls(),
            headers={"accept-encoding": "identity"},  # so that an answer's size is what it seems
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_S),
        )
        self._server, self._secret_headers = server_id(str(httpx2.URL(url))), secret_headers

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        # Only a POST carries a call. A GET that fails may be the resumption of one that has run.
        is_post = request.method == "POST"
        if self._secret_headers and server_id(str(request.url)) != self._server:
            why = "The server redirects to another URL, and its credential is not sent there."
            raise WrappedError(ToolError(why) if is_post else NoAnswer(why))
        request.headers.update(self._secret_headers)
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            if not is_post:
                raise
            why = f"The server could not be reached ({type(error).__name__})."
            raise WrappedError(TransientError(why)) from None
        if is_post and (failure := _http_error(response)):
            await response.aclose()
            raise WrappedError(failure)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedStream(response.stream)
        return response


def _http_error(response: httpx2.Response) -> Exception | None:
    """The error for a response, where the SDK would not tell one status from another."""
    message = f"The server answered HTTP {response.status_code}."
    match response.status_code:
        case 401:
            return Unauthorized()
        case 400 | 404 if MCP_SESSION_ID in response.request.headers:
            return SessionLost()
        case 402 | 403 | 413:
            return ToolError(message)
        case 408 | 429:
            return TransientError(message)
        case 502 | 503 | 504:  # a proxy says these of a request that it has passed on, too
            return NoAnswer(message)
    if response.headers.get("content-encoding", "identity") != "identity":
        return BadAnswer("The server's answer is compressed, though it was asked not to be.")
    return None


class _BoundedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_MESSAGE_BYTES
        async for chunk in self._stream:
            if (room := room - len(chunk)) < 0:
                raise too_large()
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def stdio_transport(
    server: MCP, env: Mapping[str, str], scrubber: Scrubber
) -> AsyncIterator[Any]:
    """Start the server as a child process.

    The SDK's own transport would let it outlive a killed worker, read a line of any length, and
    pass its standard error, unmasked, to the worker's.
    """
    assert server.command
    async with _watchdog() as watchdog:
        try:
            child = await asyncio.create_subprocess_exec(
                *server.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env={**get_default_environment(), **env},
                cwd=server.cwd,
                process_group=watchdog.pid,
                limit=MAX_MESSAGE_BYTES,
            )
        except OSError as error:
            raise TransientError(f"The server's command did not start: {error.strerror}.") from None
        assert child.stdin and child.stdout and watchdog.stdin
        exited = asyncio.create_task(_report_exit(child, server.name, scrubber))
        try:
            yield _messages(child.stdout), _StdinWriter(child.stdin)
        finally:
            ended = [exited, asyncio.create_task(_discard(child.stdout))]
            with anyio.CancelScope(shield=True):
                for pipe in (child.stdin, watchdog.stdin):  # ask it to exit, then kill it
                    pipe.close()
                    await asyncio.wait(ended, timeout=GRACE_S)


@asynccontextmanager
async def _watchdog() -> AsyncIterator[Process]:
    """Start a process group that is killed when the block ends, or the worker does."""
    watchdog = await asyncio.create_subprocess_exec(
        *_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
    )
    assert watchdog.stdin
    try:
        yield watchdog
    finally:
        watchdog.stdin.close()
        with anyio.move_on_after(GRACE_S, shield=True):
            await watchdog.wait()


async def _report_exit(child: Process, name: str, scrubber: Scrubber) -> None:
    assert child.stderr
    tail = b""
    while chunk := await child.stderr.read(STDERR_TAIL_BYTES):
        tail = (tail + chunk)[-STDERR_TAIL_BYTES:]
    if status := await child.wait():
        message = scrubber.text(tail.decode(errors="replace"))[-STDERR_LOGGED_CHARS:]
        logger.warning("MCP server exited", server=name, status=status, stderr=message)


async def _discard(stdout: asyncio.StreamReader) -> None:
    while await stdout.read(STDERR_TAIL_BYTES):
        pass


async def _messages(stdout: asyncio.StreamReader) -> AsyncIterator[SessionMessage]:
    while True:
        try:
            line = await stdout.readline()
        except ValueError:
            raise too_large() from None
        if not line:
            return
        with suppress(ValueError, RecursionError):  # many servers print other things too
            # By way of `json`, since the SDK's parser refuses a lone surrogate.
            parsed = json.loads(line.decode(errors="replace"))
            text = encodable(json.dumps(parsed, ensure_ascii=False))
            yield SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))


class _StdinWriter(ObjectSendStream[SessionMessage]):
    def __init__(self, stdin: asyncio.StreamWriter) -> None:
        self._stdin = stdin

    async def send(self, item: SessionMessage) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        try:
            self._stdin.write(f"{line}\n".encode())
            await self._stdin.drain()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._stdin.close()
