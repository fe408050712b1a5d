"""A sandbox's life cycle: it is created on first use, may be lost, and is removed at the end."""

import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.errors import StoreUnavailable
from roundsman.core.state.run import Run
from roundsman.core.values import digest
from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.header import RunHeader
from roundsman.store.runs import PAGE
from roundsman.store.store import Store
from roundsman.store.toolsets.sandboxes import Placement, SandboxRef, host_queue
from roundsman.toolsets.sandbox import Sandbox, SandboxLost, SandboxUnavailable
from roundsman_worker.tools.sandbox.bubblewrap import DISK_RESERVE_MB, Bubblewrap, private_folders
from roundsman_worker.tools.sandbox.git import Checkout, Remotes
from roundsman_worker.tools.sandbox.workspace import MB, Metadata, Workspace, locked, remove_tree
from roundsman_worker.tools.toolset import InternalToolContext, TypedToolError

LOST = (
    "The sandbox was lost, with its files and any commits that were not pushed. "
    "The next call gets a new one."
)

MIN_FREE_TO_KEEP_MB = 4 * DISK_RESERVE_MB
"""The free disk space below which finished runs' workspaces are removed at once."""

logger = get_logger(__name__)


class SandboxManager:
    """Finds a run's sandbox, creates it on first use, and tells the model when it is lost."""

    def __init__(self, declared: Sandbox, agent: str, settings: Settings) -> None:
        self.declared, self.host = declared, Host(settings)
        self.remotes = Remotes(declared.repository, settings) if declared.repository else None
        self.tool_names: set[str] = set()
        self._agent = agent
        self._driver_name = (declared.driver or Bubblewrap).__qualname__
        self._driver = declared.driver or partial(Bubblewrap, private=private_folders(settings))

    def workspace_in(self, folder: Path) -> Workspace:
        return Workspace(folder, self._driver, self.declared.resources)

    async def where(self, ctx: InternalToolContext) -> str:
        return host_queue((await self._placement(ctx)).host, self._agent)

    @asynccontextmanager
    async def open(self, ctx: InternalToolContext) -> AsyncIterator[Workspace]:
        try:
            workspace = await self._prepare(ctx)
            try:
                yield workspace
            except SandboxLost:
                async with locked(workspace.lock_path):
                    await workspace.clear()
                raise
        except SandboxLost:
            raise TypedToolError(LOST, "sandbox_lost") from None
        except SandboxUnavailable as error:
            raise ToolError(f"The sandbox is not available: {error}") from None

    async def sweep(self, store: Store) -> None:
        """Remove this driver's workspaces whose runs are over, or have left the store."""
        folders = iter(list(self.host.root.glob("*.*")))
        while page := list(islice(folders, PAGE)):
            headers = {h.id: h for h in await store.runs.headers([each.stem for each in page])}
            has_room = shutil.disk_usage(self.host.root).free > MIN_FREE_TO_KEEP_MB * MB
            for folder in page:
                try:
                    await self._remove_if_expired(folder, headers.get(folder.stem), has_room)
                except FileNotFoundError:
                    pass  # another worker has removed it
                except Exception as error:  # the others must still be removed
                    logger.warning("workspace not removed", folder=folder.name, error=repr(error))

    async def _remove_if_expired(self, folder: Path, run: RunHeader | None, has_room: bool) -> None:
        workspace = self.workspace_in(folder)
        if run and not (run.is_over and run.at_rest):
            os.utime(workspace.metadata_path)  # `keep_s` counts from the run's end
            return
        if metadata := workspace.metadata:
            may_reopen = run is not None and run.parent_id is None  # a child refuses messages
            over_s = time.time() - workspace.metadata_path.stat().st_mtime
            should_keep = may_reopen and has_room and metadata.id and over_s < metadata.keep_s
            if should_keep or metadata.driver != self._driver_name:
                return
        async with locked(workspace.lock_path):
            await workspace.clear()
            await remove_tree(folder)

    async def _prepare(self, ctx: InternalToolContext) -> Workspace:
        sandbox = self._sandbox_of(ctx)
        try:
            placement = await self._placement(ctx)
            if placement.host != self.host.id:
                raise TransientError("The sandbox has just moved to another host.")
            workspace = self.workspace_in(self.host.folder_for(sandbox["owner"], placement.id))
            if self._must_report_loss(ctx.run, placement.seen, workspace.id):
                raise SandboxLost
            id = workspace.id or await self._provision(ctx, workspace)
            await ctx.store.sandboxes.note_use(sandbox, id)
        except StoreUnavailable:
            raise TransientError("The store did not say where the sandbox is.") from None
        workspace.metadata_path.touch()
        return workspace

    async def _provision(self, ctx: InternalToolContext, workspace: Workspace) -> str:
        async with locked(workspace.lock_path):
            if id := workspace.id:  # a parallel call has created it
                return id
            await workspace.clear()
            metadata = Metadata(driver=self._driver_name, keep_s=self.declared.keep_s)
            workspace.write_metadata(metadata)
            workspace.driver.folder.mkdir()
            await workspace.driver.provision(workspace.resources)
            if self.remotes:
                await Checkout(workspace, await self.remotes.of(ctx.tenant)).clone()
            id = ctx.store.random_hex(8)
            workspace.write_metadata(metadata.model_copy(update={"id": id}))
            return id

    def _must_report_loss(self, run: Run, seen: str | None, found: str | None) -> bool:
        """Whether the sandbox is lost and the model has not been told.

        That is read from the ledger, so that it survives a crash.
        """
        if found is not None and seen == found:
            return False
        calls = (each for each in reversed(run.ledger.actions) if each.tool in self.tool_names)
        for action in calls:
            if action.error_kind == "sandbox_lost" and action.status == "failed":
                return False
            if action.status == "succeeded":
                return True  # even with nothing seen, as in a fork or a run back from the archive
        return seen is not None

    async def _placement(self, ctx: InternalToolContext) -> Placement:
        grace_ms = round(self.declared.host_grace_s * 1000)
        return await ctx.store.sandboxes.place(
            self._sandbox_of(ctx), self.host.id, self._agent, grace_ms
        )

    def _sandbox_of(self, ctx: InternalToolContext) -> SandboxRef:
        lenders = (a.run_id for a in ctx.run.job.ancestors if a.agent == self.declared.lender)
        owner = next(lenders, ctx.run_id)
        return SandboxRef(owner=owner, name=self.declared.name or "", user=ctx.run_id)


class Host:
    """The folder of a fleet's workspaces on this host, which all its workers here share."""

    def __init__(self, settings: Settings) -> None:
        store = urlsplit(settings.store_url)
        fleet = digest([store.netloc.rpartition("@")[2], store.path, settings.prefix])
        self._top = settings.home.expanduser().resolve() / "sandboxes"
        self.root = self._top / fleet

    @cached_property
    def id(self) -> str:
        self._create()
        # A link is created atomically, so workers that start together agree.
        with suppress(FileExistsError):
            (self.root / "host").symlink_to(secrets.token_hex(6))
        return str((self.root / "host").readlink())

    def folder_for(self, owner: str, placement: str) -> Path:
        self._create()
        folder = self.root / f"{owner}.{placement}"
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def _create(self) -> None:
        self._top.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        if not os.path.lexists(self._top / ".gitignore"):
            (self._top / ".gitignore").write_text("*\n")
