"""Removes a run's or a tenant's content from every place that the fleet has put it."""

from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

from roundsman.core.errors import ArchiveUnavailable, Rejected
from roundsman.core.tenants import checked_tenant
from roundsman.store.lists import every_item
from roundsman.store.retention.files import SnapshotFolder
from roundsman.store.store import Store


@dataclass
class Erased:
    runs: list[str] = field(default_factory=list)
    """The runs that were erased, each with its sub-agents' runs."""
    live: list[str] = field(default_factory=list)
    """The runs that were left alone, because they have not ended."""
    remains: list[str] = field(default_factory=list)
    """A sentence for each place that could not be cleared from here."""


async def erase_run(store: Store, run_id: str) -> Erased:
    if run_id not in await store.retention.being_erased():
        header = await store.runs.header(run_id)
        header.check_is_root()
        tree = await store.runs.tree(run_id)
        if is_at_rest := all(each.at_rest for each in await store.runs.headers(tree)):
            await store.notes.erase(header.tenant, written_by=set(tree))
        if not (is_at_rest and await store.retention.erase(run_id)):
            message = f"Run {run_id} is live: cancel it, or wait for its ending."
            raise Rejected("still_live", message)
    return Erased([run_id], remains=await _erase_files(store))


async def erase_tenant(store: Store, tenant: str) -> Erased:
    erased = Erased()
    headers = every_item(partial(store.lists.runs, tenant=checked_tenant(tenant)))
    roots = [header.id async for header in headers if not header.parent_id]
    for id, is_erased in zip(roots, await store.each(store.retention.erase, roots), strict=True):
        (erased.runs if is_erased else erased.live).append(id)
    batches = [batch.id async for batch in every_item(partial(store.batches.page, tenant=tenant))]
    await store.each(store.batches.erase, batches)
    await store.notes.erase(tenant)
    await store.vault.remove(tenant, server=None)
    await store.trends.forget_name(tenant)
    erased.remains = await _erase_files(store)
    return erased


async def _erase_files(store: Store) -> list[str]:
    """Also finishes any earlier erasure that was cut short. Returns what remains."""
    retention = store.retention
    pending, archives = await retention.being_erased(), await retention.archives()
    folders = await retention.snapshot_folders()
    try:
        for folder in filter(Path.is_dir, folders):
            where = str(folder)
            await store.offload(partial(SnapshotFolder(folder).drop, pending))
        for archive, run_id in product(archives, pending):
            where = archive.url
            await store.offload(partial(archive.drop, run_id))
    except Exception as error:  # each file system has errors of its own
        raise ArchiveUnavailable(f"Cannot delete from {where} ({error}): erase again.") from None
    folders += [Path(archive.url) for archive in archives if archive.url.startswith("/")]
    remains = [
        f"{folder} is not on this machine: delete the runs' files there."
        for folder in folders
        if not folder.is_dir()
    ]
    if store.db.real_server and not await store.server.rewrite_append_only_file():
        remains.append("Redis's own files hold the content until they are next rewritten.")
    await store.each(retention.finish_erasing, pending)
    return remains
