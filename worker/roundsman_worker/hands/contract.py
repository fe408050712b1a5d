"""The worker's side of a toolset. Its tools are judged, held for and logged like any other."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from roundsman.core.values import Json
from roundsman.store.store import Store
from roundsman.tools import Tool
from roundsman_worker.hands.inside import Inside


class Hands:
    tools: Sequence[Tool[..., Any]] = ()
    """Those that are known when the agent loads."""
    lists_as: str | None = None
    """Set if its tools must be asked for, under this name, at the start of each run."""
    queues: Sequence[str] = ()
    """Those that this worker must also take runs from."""
    secrets: Sequence[str] = ()

    @asynccontextmanager
    async def alive(self, store: Store) -> AsyncIterator[None]:
        """Held open for as long as the worker serves. It may raise `SetupError`."""
        yield

    async def list_tools(self, ctx: Inside) -> Json:
        """A `ToolError` ends the run. Anything else that it raises is retried."""
        raise NotImplementedError

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        raise NotImplementedError
