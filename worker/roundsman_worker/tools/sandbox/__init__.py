"""The `Sandbox()` toolset: a shell, files and Git for each run."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from roundsman.authoring.agent import Agent
from roundsman.core.errors import SetupError
from roundsman.runtime.logs import get_logger
from roundsman.runtime.secret_detection import secrets_in_setting
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman.store.toolsets.sandboxes import host_queue
from roundsman.toolsets.sandbox import Sandbox, SandboxUnavailable
from roundsman_worker.tools.sandbox.manager import SandboxManager
from roundsman_worker.tools.sandbox.tools import sandbox_tools
from roundsman_worker.tools.toolset import LoadedToolset

SWEEP_EVERY_S = 2

logger = get_logger(__name__)


class LoadedSandbox(LoadedToolset):
    def __init__(self, declared: Sandbox, agent: Agent, settings: Settings) -> None:
        _check_borrowers(declared, agent)
        self._declared, self._agent = declared, agent.name
        self._manager = SandboxManager(declared, agent.name, settings)
        self.tools = sandbox_tools(self._manager)
        remotes = self._manager.remotes
        self.secrets = [remotes.token] if remotes and remotes.token else []
        for name, value in declared.resources.env.items():
            self.secrets += secrets_in_setting(name, value)

    @property
    def queues(self) -> Sequence[str]:  # type: ignore[override]
        try:
            return [host_queue(self._manager.host.id, self._agent)]
        except OSError as error:
            raise SetupError(f"Sandboxes need a ROUNDSMAN_HOME to write in: {error}.") from None

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                await self._check_driver()
                if self._manager.remotes:
                    await stack.enter_async_context(self._manager.remotes.running(store))
            except (SetupError, SandboxUnavailable) as error:
                raise SetupError(f"Agent {self._agent}: {error}") from None
            closing = asyncio.Event()
            sweeping = asyncio.create_task(self._sweep_until(closing, store))
            try:
                yield
            finally:
                closing.set()
                await sweeping

    async def _check_driver(self) -> None:
        with tempfile.TemporaryDirectory(prefix="roundsman-") as folder:
            driver = self._manager.workspace_in(Path(folder)).driver
            driver.folder.mkdir()
            await driver.check(self._declared.resources)

    async def _sweep_until(self, closing: asyncio.Event, store: Store) -> None:
        """Remove expired workspaces regularly, and once more as the worker stops."""
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(closing.wait(), SWEEP_EVERY_S)
            last = closing.is_set()
            try:
                await self._manager.sweep(store)
            except Exception as error:  # nothing else would start it again
                logger.warning("workspaces not swept", error=repr(error))


def _check_borrowers(own: Sandbox, agent: Agent) -> None:
    """Check sub-agents' `lent_by`. A mistake would silently give one an empty sandbox."""
    lender = own.lender or agent.name
    for child in (each for each in agent.tools if isinstance(each, Agent)):
        for lent in child.tools:
            if isinstance(lent, Sandbox) and lent.lender and lent.name == own.name:
                if lent.lender != lender:
                    raise SetupError(f"{child.name} must borrow with lent_by({lender!r}).")
                if child.queue != agent.queue:
                    raise SetupError(f"{child.name} borrows its sandbox, so it needs its queue.")
