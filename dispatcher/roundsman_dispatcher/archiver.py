"""Packs finished runs, and later moves them to the archive, once they are safe there."""

import asyncio
from collections.abc import Awaitable, Callable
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
from roundsman.store.retention.packing import pack_some
from roundsman.store.store import Store

BATCH = 20
IDLE_S = 1

logger = get_logger(__name__)


@dataclass(frozen=True)
class Archiver:
    """A background task that packs finished runs, and archives them if there is an archive."""

    store: Store
    archive: Archive | None
    pack_after_ms: int
    retention_ms: int

    @classmethod
    def of(cls, store: Store, settings: Settings) -> Self:
        archive, pack_after_s = None, settings.pack_after_s
        if settings.archive_url or not settings.redis_url:
            url = _checked(settings.archive_url or str(settings.home / "archive"))
            archive = Archive(url, settings.prefix)
            pack_after_s = min(pack_after_s, settings.retention_s)  # packing comes first
        return cls(store, archive, round(pack_after_s * 1000), round(settings.retention_s * 1000))

    async def run_forever(self) -> None:
        # Apart, so that a slow archive does not hold up packing.
        await asyncio.gather(_repeat(self.pack_some, "pack"), _repeat(self.move_some, "archive"))

    async def pack_some(self) -> int:
        return await pack_some(self.store, self.pack_after_ms)

    async def move_some(self) -> int:
        """Archive one batch. Return how many did not fail, so that the caller can back off."""
        if self.archive is None:
            return 0
        due = await self.store.retention.take_due(self.retention_ms, BATCH, self.archive)
        failed = 0
        for run_id in (tree.ids[0] for tree in due):
            try:
                await self._move(run_id, self.archive)
            except Rejected:
                pass  # it was erased or reopened meanwhile
            except Exception as error:  # each file system has errors of its own
                logger.error("could not archive", run_id=run_id, error=str(error))
                failed += 1
        return len(due) - failed

    async def _move(self, run_id: str, archive: Archive) -> None:
        store = self.store
        snapshot = await take_snapshot(store, run_id)
        version = snapshot.runs[0].version
        await store.offload(partial(archive.put, snapshot, version))
        match await store.retention.evict(snapshot):
            case "ok":
                await store.offload(partial(archive.drop_before, run_id, version))
            case "missing":
                await store.offload(partial(archive.drop, run_id))


async def _repeat(do_some: Callable[[], Awaitable[int]], duty: str) -> None:
    while True:
        done = 0
        try:
            done = await do_some()
        except StoreUnavailable:
            pass  # the tick logs an outage
        except Exception as error:  # nothing else would start it again
            logger.error(f"could not look for runs to {duty}", error=str(error))
        # After a short batch, runs gather for the next, and so share its round trips.
        await asyncio.sleep(0 if done >= BATCH else IDLE_S)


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
