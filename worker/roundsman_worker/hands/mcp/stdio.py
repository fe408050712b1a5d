"""A server as a child process.

The SDK's own transport would let it outlive a killed worker, read a line of any length, and pass
its standard error, unmasked, to the worker's.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
from anyio.abc import ObjectSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from roundsman.core.values import encodable
from roundsman.logs import get_logger
from roundsman.scrubbing import Scrubber
from roundsman.tools import TransientError
from roundsman.toolsets import MCP
from roundsman_worker.hands.mcp import errors
from roundsman_worker.hands.programs import Pipe, Program

GRACE_S = 2
STDERR_KEPT_BYTES = 100_000
STDERR_LOGGED_CHARS = 2000

# Its input is a pipe from the worker, which closes however the worker ends.
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -s KILL 0")

logger = get_logger(__name__)


@asynccontextmanager
async def over_stdio(server: MCP, env: Mapping[str, str], scrubber: Scrubber) -> AsyncIterator[Any]:
    assert server.command
    async with _watchdog() as watchdog:
        try:
            child = Program(
                *server.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env={**get_default_environment(), **env},
                cwd=server.cwd,
                process_group=watchdog.pid,
            )
        except OSError as error:
            raise TransientError(f"The server's command did not start: {error.strerror}.") from None
        exited = asyncio.create_task(_report_exit(child, server.name, scrubber))
        try:
            yield _messages(child.stdout), _Writer(child.stdin)
        finally:
            discarding = asyncio.create_task(_discard(child.stdout))
            with closing(child), anyio.CancelScope(shield=True):
                for pipe in (child.stdin, watchdog.stdin):  # the first asks, the second kills
                    pipe.close()
                    await asyncio.wait([exited], timeout=GRACE_S)
                exited.cancel()
                discarding.cancel()


@asynccontextmanager
async def _watchdog() -> AsyncIterator[Program]:
    """All that joins its process group is killed when the block ends, or the worker does."""
    watchdog = Program(
        *_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
    )
    try:
        yield watchdog
    finally:
        watchdog.stdin.close()
        with anyio.move_on_after(GRACE_S, shield=True):
            await watchdog.wait()


async def _report_exit(child: Program, name: str, scrubber: Scrubber) -> None:
    tail = b""
    async for chunk in child.stderr:
        tail = (tail + chunk)[-STDERR_KEPT_BYTES:]
    if status := await child.wait():
        said = scrubber.text(tail.decode(errors="replace"))[-STDERR_LOGGED_CHARS:]
        logger.warning("MCP server exited", server=name, status=status, stderr=said)


async def _discard(stdout: Pipe) -> None:
    async for _ in stdout:
        pass


async def _messages(stdout: Pipe) -> AsyncIterator[SessionMessage]:
    lines = BufferedByteReceiveStream(stdout)
    while True:
        try:
            line = await lines.receive_until(b"\n", errors.MAX_MESSAGE_BYTES)
        except anyio.DelimiterNotFound:
            raise errors.too_large() from None
        except anyio.IncompleteRead:
            return
        with suppress(ValueError, RecursionError):  # many servers print other things too
            # By way of `json`, since the SDK's parser refuses a lone surrogate.
            parsed = json.loads(line.decode(errors="replace"))
            text = encodable(json.dumps(parsed, ensure_ascii=False))
            yield SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))


class _Writer(ObjectSendStream[SessionMessage]):
    def __init__(self, stdin: Pipe) -> None:
        self._stdin = stdin

    async def send(self, item: SessionMessage) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        try:
            await self._stdin.send(f"{line}\n".encode())
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._stdin.close()
