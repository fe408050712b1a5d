"""What every kind of toolset gives the worker, and the context that built-in tools get."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from roundsman.authoring.tools import Tool, ToolContext
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_text, digest
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.store import Store
from roundsman_worker.tools.attempt import Attempt


@dataclass(frozen=True, kw_only=True)
class InternalToolContext(ToolContext):
    run: Run = field(repr=False)
    store: Store = field(repr=False)
    scrubber: Scrubber = field(repr=False)


class LoadedToolset:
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

    async def list_tools(self, ctx: InternalToolContext) -> Json:
        """A `ToolError` ends the run. Anything else that it raises is retried."""
        raise NotImplementedError

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        raise NotImplementedError


class Toolbox:
    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            self.tools.setdefault(tool.name, tool)  # so a server cannot shadow the agent's own
        self.definitions = [tool.definition for tool in self.tools.values()]
        written = as_text([definition.model_dump() for definition in self.definitions])
        self.digest, self.chars, self.bytes = digest(written), len(written), len(written.encode())

    def execute(
        self,
        name: str,
        input: dict[str, Any],
        context: ToolContext,
        scrubber: Scrubber,
        max_result_bytes: int,
    ) -> Attempt:
        return Attempt(self.tools[name], input, context, scrubber, max_result_bytes)
