"""Writes a run's snapshot as it works, so that it can go on elsewhere if the store is lost."""

import asyncio
import fcntl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from roundsman.core.errors import SetupError
from roundsman.core.run import Run
from roundsman.logs import get_logger
from roundsman.settings import Settings
from roundsman.store.connection import finish
from roundsman.store.copying import take_snapshot
from roundsman.store.files import encode, write_atomically
from roundsman.store.store import Store

LOCKS = ".locks"

logger = get_logger(__name__)


@dataclass(frozen=True)
class Snapshots:
    store: Store
    """A blocking one, for use in threads."""
    folder: Path
    every_round: bool

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        if settings.snapshot_dir is None or settings.snapshots == "manual":
            return None
        folder = settings.snapshot_dir.expanduser().resolve()
        try:
            (folder / LOCKS).mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot use ROUNDSMAN_SNAPSHOT_DIR: {error}") from None
        return cls(Store.open(settings, blocking=True), folder, settings.snapshots == "every_round")

    async def after_round(self, run: Run) -> None:
        if self.every_round or run.latest_actions:
            await self.write(run)

    async def write(self, run: Run) -> None:
        root_id = run.job.ancestors[-1].run_id if run.job.ancestors else run.id
        await asyncio.to_thread(self._write, root_id)

    def _write(self, root_id: str) -> None:
        path, link = self.folder / f"{root_id}.json", self.store.link
        try:
            # Whoever writes last must also have read last.
            with (self.folder / LOCKS / root_id[-2:]).open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                finish(link.connection.call("SADD", link.key("snapshot_dirs"), str(self.folder)))
                write_atomically(path, encode(finish(take_snapshot(self.store.runs, root_id))))
        except Exception as error:
            logger.error("snapshot not written", error=str(error))
