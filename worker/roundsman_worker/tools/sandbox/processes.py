"""Programs and locks on the host, in ways that leave nothing behind when a call is cancelled."""

import asyncio
import fcntl
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

LOCK_POLL_S = 0.02


@asynccontextmanager
async def running(
    *command: str | Path, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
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
    """Excludes the host's other workers too, and is freed however its holder dies."""
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(LOCK_POLL_S)
        yield


async def remove_tree(folder: Path) -> None:
    """A model may leave folders that are read-only, or nested too deeply for `shutil`."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.DEVNULL)
    for command in (("rm", "-rf"), ("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if folder.exists():
            async with running(*command, folder, **quiet) as process:
                await process.wait()
    if folder.exists():
        raise OSError(f"{folder} could not be removed")
