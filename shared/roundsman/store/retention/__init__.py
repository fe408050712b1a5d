"""Finished runs: packing, the archive, snapshots from other stores, and erasure."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from roundsman.core.errors import ArchiveUnavailable, Rejected
from roundsman.core.state.run import Run
from roundsman.core.views.snapshot import Snapshot
from roundsman.store.formats import dump
from roundsman.store.header import NewRun, RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.retention.files import Archive


class DueTree(Reply):
    ids: list[str]
    """The root, and then its descendants."""
    version: int
    ended_ms: int


@dataclass(frozen=True)
class Retention:
    db: Database

    async def archives(self) -> list[Archive]:
        """Every archive that this fleet has used."""
        urls = await self.db.call("SMEMBERS", self.db.key("archives"))
        return [Archive(url, self.db.prefix) for url in sorted(urls)]

    async def snapshot_folders(self) -> list[Path]:
        return list(map(Path, await self.db.call("SMEMBERS", self.db.key("snapshot_dirs"))))

    async def note_snapshot_folder(self, folder: Path) -> None:
        if folder not in await self.snapshot_folders():  # a full Redis still reads
            await self.db.call("SADD", self.db.key("snapshot_dirs"), str(folder))

    async def take_due(
        self, after_ms: int, most: int, archive: Archive | None = None
    ) -> list[DueTree]:
        """Trees that have been finished for so long: to pack, or else to move to the archive."""
        url = archive and archive.url
        return await self.db.run(
            "retention/take_due", list[DueTree], url=url, after_ms=after_ms, most=most
        )

    async def evict(self, archived: Snapshot) -> str:
        """Drop a tree's content from Redis. Return `ok`, `changed` or `missing`."""
        copied = {
            Run.begin(copy.records[0]).id: {"version": copy.version, "late": len(copy.late)}
            for copy in archived.runs
        }
        return await self.db.run("retention/evict", str, id=archived.run_id, copied=copied)

    async def read_archived(self, root: RunHeader) -> Snapshot:
        problems = []
        for archive in await self.archives():
            try:
                return await self.db.offload(partial(archive.get, root.id, root.version))
            except Exception as error:  # each file system has errors of its own
                problems.append(f"{archive.url} ({type(error).__name__}: {error})")
        where = " or ".join(problems)
        raise ArchiveUnavailable(f"Run {root.id} is archived, and cannot be read from {where}.")

    async def import_snapshot(self, snapshot: Snapshot) -> None:
        """Import a tree from another store. Its live runs go on."""
        times, payloads = (snapshot.taken_at_ms, self.db.clock.now_ms()), []
        runs = [NewRun(copy.resumable(*times, snapshot.source_went_on)) for copy in snapshot.runs]
        for run in runs:
            payloads += [*run.content, *run.inbox, *([dump(run.summary)] if run.summary else [])]
        args: dict[str, Any] = {"runs": [run.args for run in runs], "op": self.db.random_hex(4)}
        if not await self.db.run("retention/import", bool, *payloads, durable=True, **args):
            raise Rejected("run_exists", f"This store already has run {snapshot.run_id}.")

    async def erase(self, root_id: str) -> bool:
        """Remove a tree from Redis. Return False, and do nothing, if a run of it is live."""
        return await self.db.run("retention/erase", str, durable=True, id=root_id) != "live"

    async def being_erased(self) -> set[str]:
        """The roots that are gone from Redis, and whose files may still exist."""
        return set(await self.db.call("SMEMBERS", self.db.key("erasing")))

    async def finish_erasing(self, root_id: str) -> None:
        await self.db.call("SREM", self.db.key("erasing"), root_id)
