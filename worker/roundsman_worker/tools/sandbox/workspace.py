"""One sandbox's folder on this host, and the commands that run in it, for any driver."""

import asyncio
import fcntl
import os
import shlex
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from roundsman.authoring.tools import ToolError
from roundsman.core.values import FORMAT, Data
from roundsman.store.formats import dump, parse
from roundsman.toolsets.sandbox import Driver, LimitReached, Resources

MB = 1024 * 1024
MAX_PRINTED_BYTES = 100_000_000
"""The output at which a command is stopped, since reading it keeps the worker busy."""

LOCK_POLL_S = 0.02


class Metadata(Data):
    """What a sweep needs to know about a workspace. Its file is touched while the run is live."""

    format: int = FORMAT
    driver: str
    keep_s: float
    id: str | None = None
    """The workspace's id, which is set once it is ready."""


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None
    output: str
    stopped: str | None = None

    def for_model(self) -> dict[str, object]:
        ending = {"stopped": self.stopped} if self.stopped else {"exit_code": self.exit_code}
        return {**ending, "output": self.output}


class _Excerpt:
    """Keeps the start and the end of an output."""

    def __init__(self, max_bytes: int) -> None:
        self._half, self._total = max_bytes // 2, 0
        self._start = self._end = b""

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._start)
        self._start += chunk[:room]
        self._end = (self._end + chunk[room:])[-self._half :]
        self._total += len(chunk)
        if self._total > MAX_PRINTED_BYTES:
            raise LimitReached(f"it printed over {MAX_PRINTED_BYTES // 10**6} MB")

    def __str__(self) -> str:
        left_out = self._total - len(self._start) - len(self._end)
        gap = f"\n[{left_out} bytes are left out]\n" if left_out else ""
        return (self._start + gap.encode() + self._end).decode(errors="replace")


class Workspace:
    def __init__(
        self, folder: Path, driver: Callable[[Path], Driver], resources: Resources
    ) -> None:
        self.folder, self.resources = folder, resources
        self.metadata_path, self.lock_path = folder / "label.json", folder / "lock"
        self.mirror_path = folder / "mirror.git"
        self.driver = driver(folder / "driver")

    @property
    def metadata(self) -> Metadata | None:
        try:
            return parse(Metadata, self.metadata_path.read_text())
        except (FileNotFoundError, ValidationError):  # a host that crashes may leave it empty
            return None

    @property
    def id(self) -> str | None:
        return metadata.id if (metadata := self.metadata) else None

    def write_metadata(self, metadata: Metadata) -> None:
        """Replace the file. Not with `write_atomically`, whose fsync would block every round."""
        draft = self.metadata_path.with_suffix(".draft")
        draft.write_text(dump(metadata))
        draft.replace(self.metadata_path)

    async def clear(self) -> None:
        if metadata := self.metadata:
            self.write_metadata(metadata.model_copy(update={"id": None}))
        if self.driver.folder.exists():
            await self.driver.destroy()
        await remove_tree(self.driver.folder)
        await remove_tree(self.mirror_path)

    def temp_file(self, content: bytes = b"") -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        file.write(content)
        return file

    async def run(
        self, command: str, stdin: bytes | IO[bytes] = b"", timeout_s: float | None = None
    ) -> CommandResult:
        excerpt = _Excerpt(self.resources.output_bytes)
        try:
            exit_code = await self._execute(command, stdin, excerpt.add, timeout_s)
            return CommandResult(exit_code, str(excerpt))
        except LimitReached as limit:
            return CommandResult(None, str(excerpt), f"It was stopped, since {limit}.")

    async def run_checked(
        self, command: str, stdin: bytes | IO[bytes] = b"", timeout_s: float | None = None
    ) -> None:
        result = await self.run(command, stdin, timeout_s)
        if result.exit_code != 0:
            why = result.stopped or result.output.strip()
            raise ToolError(why or f"Exit code {result.exit_code}.")

    async def capture(
        self, command: str, into: IO[bytes], max_bytes: int, timeout_s: float | None = None
    ) -> None:
        """Copy a command's standard output, byte for byte. If it fails, the model is told why."""

        def keep(chunk: bytes) -> None:
            into.write(chunk)
            if into.tell() > max_bytes:
                raise LimitReached(f"it is over {max_bytes} bytes")

        # There is one stream, so an error message comes last, after a NUL.
        script = f'{{ said=$( {{ {command}\n}} 2>&1 >&3); }} 3>&1 || ! printf "\\0%.500s" "$said"'
        try:
            failed = await self._execute(script, b"", keep, timeout_s)
        except LimitReached as limit:
            raise ToolError(f"It could not be read, since {limit}.") from None
        into.seek(max(0, into.tell() - 2000) if failed else 0)
        if failed:
            raise ToolError(into.read().rpartition(b"\0")[2].decode(errors="replace"))

    async def _execute(
        self,
        command: str,
        stdin: bytes | IO[bytes],
        output: Callable[[bytes], None],
        timeout_s: float | None,
    ) -> int:
        if isinstance(stdin, bytes):
            with self.temp_file(stdin) as file:
                return await self._execute(command, file, output, timeout_s)
        stdin.seek(0)
        stdin.flush()
        resources = replace(self.resources, timeout_s=timeout_s or self.resources.timeout_s)
        try:
            async with asyncio.timeout(resources.timeout_s):
                return await self.driver.execute(command, resources, stdin, output)
        except TimeoutError:
            raise LimitReached(f"it took over {resources.timeout_s:g} s") from None


def with_variables(script: str, **values: str) -> str:
    """Put quoted variables before a script, so that no value is ever run as code."""
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items()) + script


@asynccontextmanager
async def running(
    *command: str | Path, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start a program, and kill its process group if the block ends first."""
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Hold a file lock. It excludes other workers too, and is freed however its holder dies."""
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(LOCK_POLL_S)
        yield


async def remove_tree(folder: Path) -> None:
    """Remove a folder, even if it is read-only or nested too deeply for `shutil`."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL)
    for command in (("rm", "-rf"), ("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if folder.exists():
            async with running(*command, folder, **quiet) as process:
                await process.wait()
    if folder.exists():
        raise OSError(f"{folder} could not be removed")
