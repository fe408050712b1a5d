"""The child process, as a transport of the SDK.

The SDK's own transport would give it the worker's environment, and let it outlive a killed worker.
"""

import asyncio
import errno
import json
import os
import signal
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from claude_agent_sdk import Transport

from roundsman.authoring.tools import TransientError
from roundsman.core.errors import RoundsmanError, SetupError
from roundsman.harnesses.claude_code import private

MAX_MESSAGE_BYTES = 256_000_000
STDERR_TAIL_CHARS = 1000
KILLED_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)

# Its input is a pipe from the worker, which closes however the worker ends. It is told the child's
# process group on the first line.
_WATCHDOG = 'read group && { read _; kill -s KILL -- "-$group"; }; rm -rf "$0" || rm -rf "$0"'


class ClaudeCodeError(RoundsmanError):
    """Claude Code did not come to an answer."""


class Child(Transport):
    """A running Claude Code. `observe` sees each of its messages before the SDK does."""

    def __init__(
        self,
        process: Process,
        watchdog: Process,
        home: str,
        observe: Callable[[dict[str, Any]], None],
        on_stderr: Callable[[str], None] | None,
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._watchdog, self._observe = process, watchdog, observe
        self._stdin, self._stdout = process.stdin, process.stdout
        self.home, self._killed = home, False
        self.exited = asyncio.create_task(self._await_exit(process.stderr, on_stderr))
        """Its result says how the child ended."""

    def kill(self) -> None:
        self._killed = True
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def connect(self) -> None:
        pass  # `start_child` has

    def is_ready(self) -> bool:
        return not self._killed and self._process.returncode is None

    async def write(self, data: str) -> None:
        if self.is_ready():
            with suppress(ConnectionError):  # it has died, and `read_messages` says how
                self._stdin.write(data.encode())
                await self._stdin.drain()

    async def read_messages(self) -> AsyncIterator[dict[str, Any]]:
        async for line in self._stdout:
            if line.startswith(b"{") and line.endswith(b"\n") and not self._killed:
                message = json.loads(line)
                self._observe(message)
                yield message
        how = await asyncio.shield(self.exited)
        if (status := self._process.returncode) and not self._killed:
            raise TransientError(how) if status in KILLED_FROM_OUTSIDE else ClaudeCodeError(how)

    async def end_input(self) -> None:
        self._stdin.close()

    async def close(self) -> None:
        self.kill()  # it has nothing to save

    async def _await_exit(
        self, stderr: asyncio.StreamReader, on_stderr: Callable[[str], None] | None
    ) -> str:
        tail = ""
        async for line in stderr:
            text = line.decode(errors="replace")
            tail = (tail + text)[-STDERR_TAIL_CHARS:]
            if on_stderr:
                with suppress(Exception):  # as in the SDK
                    on_stderr(text.rstrip())
        status = await self._process.wait()
        assert self._watchdog.stdin
        self._watchdog.stdin.close()  # at once, before another process can get the child's id
        return f"Claude Code exited with status {status}. {tail}".strip()


@asynccontextmanager
async def start_child(
    command: Sequence[str],
    gateway_url: str,
    token: str,
    observe: Callable[[dict[str, Any]], None],
    on_stderr: Callable[[str], None] | None,
) -> AsyncIterator[Child]:
    """Start it in a home of its own. Both are gone when the block ends, or the worker does."""
    home = tempfile.mkdtemp(prefix="roundsman-claude-")
    watchdog = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", _WATCHDOG, home),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
    assert watchdog.stdin
    try:
        process = await _spawn(command, home, private.environment(home, gateway_url, token))
        watchdog.stdin.write(b"%d\n" % process.pid)
        child = Child(process, watchdog, home, observe, on_stderr)
        try:
            yield child
        finally:
            child.kill()
            await child.exited
    finally:
        watchdog.stdin.close()
        await watchdog.wait()


async def _spawn(command: Sequence[str], home: str, env: dict[str, str]) -> Process:
    try:
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=env,
            cwd=home,
            start_new_session=True,
            limit=MAX_MESSAGE_BYTES,
        )
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise SetupError(
            "ClaudeCode: the options are too long for a command line. Shorten output_format, or "
            'give system_prompt as {"type": "file", "path": ...}.'
        ) from None
