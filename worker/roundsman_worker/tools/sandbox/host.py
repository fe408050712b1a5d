"""The workspaces on this host, which all its workers share, and their end."""

import os
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from roundsman.core.values import digest
from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.header import RunHeader
from roundsman.store.runs import PAGE
from roundsman.store.store import Store
from roundsman_worker.tools.sandbox.processes import locked, remove_tree
from roundsman_worker.tools.sandbox.watch import DISK_RESERVE_MB, MB
from roundsman_worker.tools.sandbox.workspace import Workspace

KEEPING_NEEDS_MB = 4 * DISK_RESERVE_MB
"""With less of the disk free, finished runs make way for live ones."""

logger = get_logger(__name__)


class Host:
    """To Roundsman, a host is a home folder. A fleet sweeps only its own part of it."""

    def __init__(self, settings: Settings) -> None:
        store = urlsplit(settings.store_url)
        fleet = digest([store.netloc.rpartition("@")[2], store.path, settings.prefix])
        self._top = settings.home.expanduser().resolve() / "sandboxes"
        self._root = self._top / fleet

    @cached_property
    def id(self) -> str:
        self._create()
        # A link is made whole or not at all, so workers that start together agree.
        with suppress(FileExistsError):
            (self._root / "host").symlink_to(secrets.token_hex(6))
        return str((self._root / "host").readlink())

    def folder_for(self, owner: str, placement: str) -> Path:
        self._create()
        folder = self._root / f"{owner}.{placement}"
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    async def sweep(self, store: Store, driver: str, open_: Callable[[Path], Workspace]) -> None:
        """Remove the driver's workspaces whose runs are over, or have left the store."""
        folders = iter(list(self._root.glob("*.*")))
        while page := list(islice(folders, PAGE)):
            headers = {h.id: h for h in await store.runs.headers([each.stem for each in page])}
            has_room = shutil.disk_usage(self._root).free > KEEPING_NEEDS_MB * MB
            for folder in page:
                try:
                    await _tend(open_(folder), driver, headers.get(folder.stem), has_room)
                except FileNotFoundError:
                    pass  # another worker has removed it
                except Exception as error:  # the others must still go
                    logger.warning("workspace not removed", folder=folder.name, error=repr(error))

    def _create(self) -> None:
        self._top.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.mkdir(mode=0o700, exist_ok=True)
        if not os.path.lexists(self._top / ".gitignore"):
            (self._top / ".gitignore").write_text("*\n")


async def _tend(workspace: Workspace, driver: str, run: RunHeader | None, has_room: bool) -> None:
    if run and not (run.is_over and run.at_rest):
        os.utime(workspace.label_path)  # `keep_s` counts from the run's end
        return
    if label := workspace.label:
        may_reopen = run is not None and run.parent_id is None  # a child refuses messages
        over_s = time.time() - workspace.label_path.stat().st_mtime
        is_kept = may_reopen and has_room and label.id and over_s < label.keep_s
        if is_kept or label.driver != driver:
            return
    async with locked(workspace.lock_path):
        await workspace.clear()
        await remove_tree(workspace.folder)
