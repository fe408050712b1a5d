"""Finds a run's sandbox, makes it on first use, and tells the model when it is lost."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.errors import StoreUnavailable
from roundsman.core.state.run import Run
from roundsman.runtime.settings import Settings
from roundsman.store.toolsets.sandboxes import Placement, SandboxRef, host_queue
from roundsman.toolsets.sandbox import Driver, Sandbox, SandboxLost, SandboxUnavailable
from roundsman_worker.tools.sandbox.bubblewrap import Bubblewrap
from roundsman_worker.tools.sandbox.checkout import Checkout
from roundsman_worker.tools.sandbox.host import Host
from roundsman_worker.tools.sandbox.mounts import private_folders
from roundsman_worker.tools.sandbox.processes import locked
from roundsman_worker.tools.sandbox.remote import Remotes
from roundsman_worker.tools.sandbox.workspace import Label, Workspace
from roundsman_worker.tools.toolset import InternalToolContext, SandboxWasLost

LOST = (
    "The sandbox was lost, with its files and any commits that were not pushed. "
    "The next call gets a new one."
)


class SandboxManager:
    def __init__(self, declared: Sandbox, agent: str, settings: Settings) -> None:
        self.declared, self.host = declared, Host(settings)
        self.remotes = Remotes(declared.repository, settings) if declared.repository else None
        self.tool_names: set[str] = set()
        self._agent = agent
        kind = declared.driver or Bubblewrap
        self.driver_name = kind.__qualname__
        self._driver: Callable[[Path], Driver] = declared.driver or partial(
            Bubblewrap, private=private_folders(settings)
        )

    def workspace_in(self, folder: Path) -> Workspace:
        return Workspace(folder, self._driver, self.declared.resources)

    async def where(self, ctx: InternalToolContext) -> str:
        return host_queue((await self._place(ctx)).host, self._agent)

    @asynccontextmanager
    async def open(self, ctx: InternalToolContext) -> AsyncIterator[Workspace]:
        try:
            workspace = await self._make_ready(ctx)
            try:
                yield workspace
            except SandboxLost:
                async with locked(workspace.lock_path):
                    await workspace.clear()
                raise
        except SandboxLost:
            raise SandboxWasLost(LOST) from None
        except SandboxUnavailable as error:
            raise ToolError(f"The sandbox is not available: {error}") from None

    async def _make_ready(self, ctx: InternalToolContext) -> Workspace:
        sandbox = self._sandbox_of(ctx)
        try:
            placement = await self._place(ctx)
            if placement.host != self.host.id:
                raise TransientError("The sandbox has just moved to another host.")
            workspace = self.workspace_in(self.host.folder_for(sandbox["owner"], placement.id))
            if self._must_tell_of_loss(ctx.run, placement.seen, workspace.id):
                raise SandboxLost
            id = workspace.id or await self._provision(ctx, workspace)
            await ctx.store.sandboxes.note_use(sandbox, id)
        except StoreUnavailable:
            raise TransientError("The store did not say where the sandbox is.") from None
        workspace.label_path.touch()
        return workspace

    async def _provision(self, ctx: InternalToolContext, workspace: Workspace) -> str:
        async with locked(workspace.lock_path):
            if id := workspace.id:  # a neighbouring call was first
                return id
            await workspace.clear()
            label = Label(driver=self.driver_name, keep_s=self.declared.keep_s)
            workspace.write_label(label)
            workspace.driver.folder.mkdir()
            await workspace.driver.provision(workspace.resources)
            if self.remotes:
                await Checkout(workspace, await self.remotes.of(ctx.tenant)).clone()
            id = ctx.store.random_hex(8)
            workspace.write_label(label.model_copy(update={"id": id}))
            return id

    def _must_tell_of_loss(self, run: Run, seen: str | None, found: str | None) -> bool:
        """Whether it was told is read from the ledger, so that no crash can lose the news."""
        if found is not None and seen == found:
            return False
        for action in (
            each for each in reversed(run.ledger.actions) if each.tool in self.tool_names
        ):
            if action.sandbox_lost and action.status == "failed":
                return False
            if action.status == "succeeded":
                return True  # even with nothing seen, as in a fork or a run back from the archive
        return seen is not None

    async def _place(self, ctx: InternalToolContext) -> Placement:
        grace_ms = round(self.declared.host_grace_s * 1000)
        return await ctx.store.sandboxes.place(
            self._sandbox_of(ctx), self.host.id, self._agent, grace_ms
        )

    def _sandbox_of(self, ctx: InternalToolContext) -> SandboxRef:
        lenders = (a.run_id for a in ctx.run.job.ancestors if a.agent == self.declared.lender)
        owner = next(lenders, ctx.run_id)
        return SandboxRef(owner=owner, name=self.declared.name or "", user=ctx.run_id)
