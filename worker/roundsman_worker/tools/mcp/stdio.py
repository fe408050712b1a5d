"""A server as a child process.

The SDK's own transport would let it outlive a killed worker, read a line of any length, and pass
its standard error, unmasked, to the worker's.
"""

import asyncio
import json
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from roundsman.authoring.tools import TransientError
from roundsman.core.values import encodable
from roundsman.runtime.logs import get_logger
from roundsman.runtime.scrubbing import Scrubber
from roundsman.toolsets import MCP
from roundsman_worker.tools.mcp import errors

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
            child = await asyncio.create_subprocess_exec(
                *server.command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env={**get_default_environment(), **env},
                cwd=server.cwd,
                process_group=watchdog.pid,
                limit=errors.MAX_MESSAGE_BYTES,
            )
        except OSError as error:
            raise TransientError(f"The server's command did not start: {error.strerror}.") from None
        assert child.stdin and child.stdout and watchdog.stdin
        exited = asyncio.create_task(_report_exit(child, server.name, scrubber))
        try:
            yield _messages(child.stdout), _Writer(child.stdin)
        finally:
            ended = [exited, asyncio.create_task(_discard(child.stdout))]
            with anyio.CancelScope(shield=True):
                for pipe in (child.stdin, watchdog.stdin):  # the first asks, the second kills
                    pipe.close()
                    await asyncio.wait(ended, timeout=GRACE_S)


@asynccontextmanager
async def _watchdog() -> AsyncIterator[Process]:
    """All that joins its process group is killed when the block ends, or the worker does."""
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
    while chunk := await child.stderr.read(STDERR_KEPT_BYTES):
        tail = (tail + chunk)[-STDERR_KEPT_BYTES:]
    if status := await child.wait():
        said = scrubber.text(tail.decode(errors="replace"))[-STDERR_LOGGED_CHARS:]
        logger.warning("MCP server exited", server=name, status=status, stderr=said)


async def _discard(stdout: asyncio.StreamReader) -> None:
    while await stdout.read(STDERR_KEPT_BYTES):
        pass


async def _messages(stdout: asyncio.StreamReader) -> AsyncIterator[SessionMessage]:
    while True:
        try:
            line = await stdout.readline()
        except ValueError:
            raise errors.too_large() from None
        if not line:
            return
        with suppress(ValueError, RecursionError):  # many servers print other things too
            # By way of `json`, since the SDK's parser refuses a lone surrogate.
            parsed = json.loads(line.decode(errors="replace"))
            text = encodable(json.dumps(parsed, ensure_ascii=False))
            yield SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))


class _Writer(ObjectSendStream[SessionMessage]):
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
