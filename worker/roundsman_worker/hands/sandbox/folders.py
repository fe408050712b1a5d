"""Locking and removing folders on the host, without holding up the event loop."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import DEVNULL

from roundsman_worker.hands.programs import running

LOCK_POLL_S = 0.02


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
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
    for command in (("rm", "-rf"), ("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if folder.exists():
            async with running(*command, folder, **quiet) as process:
                await process.wait()
    if folder.exists():
        raise OSError(f"{folder} could not be removed")
