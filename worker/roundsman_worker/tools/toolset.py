"""The base class of loaded toolsets, and the context that built-in tools get."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roundsman.authoring.tools import Tool, ToolContext, ToolError
from roundsman.core.log import ErrorKind
from roundsman.core.log.transcript import ToolDefinition
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_text, digest
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.store import Store
from roundsman_worker.models.schemas import Dialect, adapt


class TypedToolError(ToolError):
    """An error of a built-in tool, whose kind is stored for later calls to see."""

    def __init__(self, message: str, kind: ErrorKind) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(frozen=True, kw_only=True)
class InternalToolContext(ToolContext):
    """The context of built-in tools, which may see more than a user's."""

    run: Run = field(repr=False)
    store: Store = field(repr=False)
    scrubber: Scrubber = field(repr=False)


class LoadedToolset:
    """The worker's side of a toolset. Its tools are validated and logged like any other."""

    tools: Sequence[Tool[..., Any]] = ()
    """The tools that are known when the agent loads."""
    lists_as: str | None = None
    """The name under which each run lists its tools, if they are not known in advance."""
    queues: Sequence[str] = ()
    """Extra queues that this worker must consume."""
    secrets: Sequence[str] = ()

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        """Hold the toolset's resources while the worker runs. It may raise `SetupError`."""
        yield

    async def list_tools(self, ctx: InternalToolContext) -> Json:
        """List the tools for a run. A `ToolError` ends the run, and other errors are retried."""
        raise NotImplementedError

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        raise NotImplementedError


class Definitions(NamedTuple):
    """A run's tools as one model is sent them, and their size."""

    tools: list[ToolDefinition]
    digest: str
    chars: int
    bytes: int


def definitions_for(tools: Sequence[ToolDefinition], dialect: Dialect) -> Definitions:
    adapted = [t.model_copy(update={"parameters": adapt(t.parameters, dialect)}) for t in tools]
    text = as_text([tool.model_dump() for tool in adapted])
    return Definitions(adapted, digest(text), len(text), len(text.encode()))


class Toolbox:
    """All the tools that a run can call, by name."""

    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self.tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            self.tools.setdefault(tool.name, tool)  # so a server cannot shadow the agent's own
        self._definitions: dict[Dialect, Definitions] = {}

    def definitions(self, dialect: Dialect) -> Definitions:
        if dialect not in self._definitions:
            tools = [each.definition for each in self.tools.values()]
            self._definitions[dialect] = definitions_for(tools, dialect)
        return self._definitions[dialect]
