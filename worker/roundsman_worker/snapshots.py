"""Writes a run's snapshot as it works, so that it can go on elsewhere if the store is lost."""

import asyncio
from dataclasses import dataclass
from typing import Self

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.core.state.run import Run
from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.exporting import take_snapshot
from roundsman.store.retention.files import SnapshotFolder, encode, write_atomically
from roundsman.store.store import Store

logger = get_logger(__name__)


@dataclass(frozen=True)
class Snapshots:
    store: Store
    """A blocking store, for use in threads."""
    folder: SnapshotFolder
    every_round: bool

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        if settings.snapshot_dir is None or settings.snapshots == "manual":
            return None
        folder = SnapshotFolder(settings.snapshot_dir.expanduser().resolve())
        try:
            folder.make()
        except OSError as error:
            raise SetupError(f"Cannot use ROUNDSMAN_SNAPSHOT_DIR: {error}") from None
        return cls(Store.open(settings, blocking=True), folder, settings.snapshots == "every_round")

    async def after_round(self, run: Run) -> None:
        # A file that lacked the ending would bring a finished run back to life.
        if self.every_round or run.ledger.latest or (run.ending and run.ledger.actions):
            await self.write(run)

    async def write(self, run: Run) -> bool:
        """Return whether it was written."""
        return await asyncio.to_thread(self._write, run)

    def _write(self, run: Run) -> bool:
        root_id = run.job.root_id
        try:
            run_blocking(self.store.retention.note_snapshot_folder(self.folder.path))
            self.folder.make()  # someone may have cleared it
            with self.folder.locked(root_id) as file:
                write_atomically(file, encode(run_blocking(take_snapshot(self.store, root_id))))
        except StoreUnavailable:
            raise
        except Exception as error:
            if getattr(error, "code", None) != "no_such_run":  # it was erased as it ended
                logger.error("snapshot not written", error=str(error))
            return False
        return True
