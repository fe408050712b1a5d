"""Removes a run's or a tenant's content from every place that the fleet has put it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from redis import ResponseError

from roundsman.core.errors import ArchiveUnavailable, Rejected, SetupError
from roundsman.core.tenants import checked_tenant
from roundsman.store.access.vault import Vault
from roundsman.store.keys import scope_of
from roundsman.store.retention.files import SnapshotFolder
from roundsman.store.retention.importing import archives
from roundsman.store.runs import PAGE, not_a_root
from roundsman.store.store import Store
from roundsman.store.toolsets.notes import Notes

REWRITE_POLL_S = 0.1


@dataclass
class Erased:
    runs: list[str] = field(default_factory=list)
    """Each went with its sub-agents' runs."""
    live: list[str] = field(default_factory=list)
    """Left alone."""
    remains: list[str] = field(default_factory=list)
    """A sentence for each place that could not be cleared from here."""


async def erase_run(store: Store, run_id: str) -> Erased:
    db, erased = store.db, Erased()
    if not await db.connection.call("SISMEMBER", db.key("erasing"), ascii(run_id)[1:-1]):
        header = await store.runs.header(run_id)
        if header.parent_id:
            raise not_a_root(header)
        tree = await store.runs.tree(run_id)
        if not all(each.at_rest for each in await store.runs.headers(tree)):
            raise _still_live(run_id)
        await _erase_notes(store, header.tenant, tree)
        if await db.run("erase", durable=True, id=run_id) == ["live"]:
            raise _still_live(run_id)
    erased.runs.append(run_id)
    return await _finish(store, erased)


async def erase_tenant(store: Store, tenant: str) -> Erased:
    erased, cursor = Erased(), None
    while True:
        page = await store.lists.runs(tenant=checked_tenant(tenant), cursor=cursor, limit=PAGE)
        for root in (header.id for header in page.items if not header.parent_id):
            (answer,) = await store.db.run("erase", durable=True, id=root)
            (erased.live if answer == "live" else erased.runs).append(root)
        if (cursor := page.next_cursor) is None:
            break
    await _erase_notes(store, tenant, None)
    await Vault(store.db).erase(tenant)
    return await _finish(store, erased)


def _still_live(run_id: str) -> Rejected:
    return Rejected("still_live", f"Run {run_id} is live: cancel it, or wait for its ending.")


async def _erase_notes(store: Store, tenant: str, written_by: Collection[str] | None) -> None:
    db = store.db
    for name in await db.connection.call("SMEMBERS", db.key("memories", scope_of(tenant))):
        notes = Notes(db, tenant, name)
        for title, note in (await notes.all()).items():
            if written_by is None or note.run_id in written_by:
                await notes.delete(title)


async def _finish(store: Store, erased: Erased) -> Erased:
    """Also for any earlier erasure that was cut short."""
    db, call = store.db, store.db.connection.call
    pending = set(await call("SMEMBERS", db.key("erasing")))
    folders = list(map(Path, await call("SMEMBERS", db.key("snapshot_dirs"))))
    places = await archives(db)
    try:
        for folder in filter(Path.is_dir, folders):
            where = str(folder)
            await db.offload(partial(SnapshotFolder(folder).drop, pending))
        for archive, run_id in product(places, pending):
            where = archive.url
            await db.offload(partial(archive.drop, run_id))
    except Exception as error:  # each file system has errors of its own
        raise ArchiveUnavailable(f"Cannot delete from {where} ({error}): erase again.") from None

    folders += [Path(archive.url) for archive in places if archive.url.startswith("/")]
    erased.remains += [
        f"{folder} is not on this machine: delete the runs' files there."
        for folder in folders
        if not folder.is_dir()
    ]
    if db.real_server and not await _rewrite_append_only_file(store):
        erased.remains.append("Redis's own files hold the content until they are next rewritten.")
    for run_id in pending:
        await call("SREM", db.key("erasing"), run_id)
    return erased


async def _rewrite_append_only_file(store: Store) -> bool:
    db = store.db

    async def settled() -> dict[str, str]:
        while True:
            info = await db.info("persistence")
            if "1" not in (info["aof_rewrite_in_progress"], info["aof_rewrite_scheduled"]):
                return info
            await db.connection.pause(REWRITE_POLL_S)

    with suppress(SetupError, ResponseError):  # the user may lack the right
        if (await settled())["aof_enabled"] == "1":  # one under way began before the erasure
            await db.connection.call("BGREWRITEAOF")
            return (await settled())["aof_last_bgrewrite_status"] == "ok"
    return False
