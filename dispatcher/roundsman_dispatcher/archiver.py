"""Moves finished runs to the archive. Nothing leaves Redis before it is safe there."""

import asyncio
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import fsspec

from roundsman.core.errors import Rejected, SetupError, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.retention.exporting import take_snapshot
from roundsman.store.retention.files import Archive, is_local
from roundsman.store.store import Store

BATCH = 20
IDLE_S = 1

logger = get_logger(__name__)


@dataclass(frozen=True)
class Archiver:
    """A background task that archives runs once their retention is over."""

    store: Store
    archive: Archive
    retention_ms: int

    @classmethod
    def of(cls, store: Store, settings: Settings) -> Self | None:
        """The archiver for these settings, or None if there is no archive."""
        if settings.redis_url and not settings.archive_url:
            return None
        url = _checked(settings.archive_url or str(settings.home / "archive"))
        return cls(store, Archive(url, settings.prefix), round(settings.retention_s * 1000))

    async def run_forever(self) -> None:
        while True:
            moved = 0
            try:
                moved = await self.move_some()
            except StoreUnavailable:
                pass  # the tick logs an outage
            except Exception as error:  # nothing else would start it again
                logger.error("could not look for runs to archive", error=str(error))
            await asyncio.sleep(0 if moved else IDLE_S)

    async def move_some(self) -> int:
        """Archive one batch. Return how many did not fail, so that the caller can back off."""
        due = await self.store.retention.take_due(self.archive, self.retention_ms, BATCH)
        failed = 0
        for run_id in due:
            try:
                await self._move(run_id)
            except Rejected:
                pass  # it was erased or reopened meanwhile
            except Exception as error:  # each file system has errors of its own
                logger.error("could not archive", run_id=run_id, error=str(error))
                failed += 1
        return len(due) - failed

    async def _move(self, run_id: str) -> None:
        store = self.store
        tree = await store.runs.headers(await store.runs.tree(run_id))
        if any(header.handoff or not header.at_rest for header in tree):
            return
        snapshot = await take_snapshot(store, run_id)
        version = snapshot.runs[0].version
        await store.offload(partial(self.archive.put, snapshot, version))
        match await store.retention.evict(snapshot):
            case "ok":
                await store.offload(partial(self.archive.drop_before, run_id, version))
            case "missing":
                await store.offload(partial(self.archive.drop, run_id))


def _checked(url: str) -> str:
    """Validate the archive's URL. A local path is made absolute, since other processes use it."""
    if urlsplit(url).password:
        raise SetupError(
            "ROUNDSMAN_ARCHIVE_URL is stored, so it may hold no password: "
            "give that in fsspec's own settings."
        )
    try:
        system, root = fsspec.url_to_fs(url)
        if is_local(system):
            Path(root).mkdir(mode=0o700, parents=True, exist_ok=True)
    except Exception as error:  # each file system has errors of its own
        raise SetupError(f"Cannot use ROUNDSMAN_ARCHIVE_URL: {error}") from None
    if "memory" in system.protocol:
        raise SetupError("ROUNDSMAN_ARCHIVE_URL must outlive this process, and memory:// does not.")
    return str(root) if is_local(system) else url
