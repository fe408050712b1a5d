"""The workspaces on this host, which all its workers share, and their end."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from roundsman.core.values import digest
from roundsman.logs import get_logger
from roundsman.settings import Settings
from roundsman.store.runs import PAGE
from roundsman.store.store import Store
from roundsman_worker.hands.sandbox.folders import locked, remove_tree
from roundsman_worker.hands.sandbox.workspace import Workspace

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
            for folder in page:
                header = headers.get(folder.stem)
                if header is None or (header.is_over and header.at_rest):
                    try:
                        await _remove(open_(folder), driver, may_keep=header is not None)
                    except FileNotFoundError:
                        pass  # another worker has
                    except Exception as error:  # the others must still go
                        logger.warning(
                            "workspace not removed", folder=folder.name, error=repr(error)
                        )

    def _create(self) -> None:
        self._top.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.mkdir(mode=0o700, exist_ok=True)
        if not os.path.lexists(self._top / ".gitignore"):
            (self._top / ".gitignore").write_text("*\n")


async def _remove(workspace: Workspace, driver: str, *, may_keep: bool) -> None:
    if label := workspace.label:
        idle_s = time.time() - workspace.label_path.stat().st_mtime
        if label.driver != driver or (may_keep and label.id and idle_s < label.keep_s):
            return
    async with locked(workspace.lock_path):
        await workspace.clear()
        await remove_tree(workspace.folder)
