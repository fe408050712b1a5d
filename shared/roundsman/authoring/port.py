"""The port through which a framework's loop reaches models, tools and people.

Every request is answered from the run's log, so a loop that is started again is given the same
answers, and comes to the same place with nothing done twice.
"""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from roundsman.authoring.tools import ToolContext, ToolError
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import (
    MAIN,
    Controls,
    File,
    Message,
    ToolCall,
    ToolDefinition,
    Turn,
    Usage,
    UserText,
)
from roundsman.core.values import Json, as_text

WORKER_THREADS = Executor()
"""To `run_in_executor`, this means the worker's own pools, which know when a call has ended."""


class Refused(Exception):
    """The loop wants what cannot be metered or logged. The message says what to do instead."""


class ToldModel(ToolError):
    """Stands for a framework's own error for the model, which a tool's function has raised."""

    def __init__(self, message: str, raised: BaseException) -> None:
        super().__init__(message)
        hidden: BaseException | None = raised
        while isinstance(hidden, type(raised) | ToolError):
            hidden = hidden.__cause__ or hidden.__context__
        self.hidden = hidden
        """The exception that the tool was handling. After one, a write's effect is unknown."""


class PartlyDone(ToolError):
    """An MCP server's answer with `isError`, which does not say that nothing has changed."""


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """One call of the model, as the framework would have sent it."""

    instructions: str = ""
    messages: Sequence[Message]
    """Pass the same objects again for what has not changed: only the rest is then looked at."""
    tools: Sequence[ToolDefinition] = ()
    internal_tools: Collection[str] = ()
    """Those of `tools` whose calls cannot pass the ledger, so that no rule could hold for them."""
    controls: Controls = field(default_factory=Controls)
    scope: str = MAIN
    """Names a conversation beside the main one, such as a guardrail's, by its place in the code.

    Several from one place get their names from `numbered`.
    """


@dataclass(frozen=True)
class ModelReply:
    turn: Turn
    """No two of a run's calls share an id. Its thinking need not be passed back."""
    usage: Usage
    model: str


@dataclass(frozen=True)
class Noted:
    """What a tool's body returns if its adapter needs more than the result in a replay."""

    result: Any
    """A `ToolError` here counts as raised."""
    note: Json
    """It is stored, and is not shown to the model."""


Body = Callable[[dict[str, Json]], Awaitable[Any]]
"""Runs a tool on the arguments that were allowed: a reviewer's, if one edited them.

It returns and raises what a `@tool` does, or returns `Noted`. A retry calls it again.
"""


@dataclass(frozen=True, kw_only=True)
class CallOutcome:
    """How a call ended, as the log has it: masked, cut to size, and as JSON."""

    result: Json = None
    error: str | None = None
    """What the model is to be told, if the call did not succeed."""
    files: tuple[File, ...] = ()
    note: Json = None

    @property
    def text(self) -> str:
        return as_text(self.result) if self.error is None else self.error


class Calls(Protocol):
    """What any code of a hosted agent may ask for, from any thread's event loop.

    Inside a tool's body, a model call is metered, and a tool call is a part of that body.
    """

    async def model(self, request: ModelRequest) -> ModelReply: ...

    async def tool(
        self, call: ToolCall, body: Body | None = None, *, needs_approval: bool = False
    ) -> CallOutcome:
        """`call` has the id that the model gave it. One of `own_tools` has no body."""

    def refuse(self, why: str) -> Refused:
        """Stop the run, even if the error that this returns is raised and then swallowed."""


class Port(Calls, Protocol):
    """What an adapter's `run` is given."""

    run_id: str
    history: Sequence[UserText | Turn]
    """The conversation that came before the prompt."""
    prompt: UserText
    instructions: str
    """Those of the Roundsman `Agent`. They are added to each request of the main conversation."""
    own_tools: Sequence[ToolDefinition]
    """The tools of the Roundsman `Agent`, which the adapter offers beside the framework's."""

    async def dependencies(self) -> Any:
        """Make the user's `deps` or `context`. What tools change in it is restored in a replay."""

    async def answer(self, output: Any) -> UserText:
        """Give the framework's final output. If the run goes on, return the next prompt."""

    async def tripped(self, why: str) -> UserText:
        """Say that a guardrail stopped the framework. Returns as `answer` does."""

    async def gave_up(self, error: Exception) -> UserText:
        """Say that the framework got no usable reply. Returns a prompt to replace the last one."""


current_calls: ContextVar[Calls | None] = ContextVar("current_calls", default=None)
"""Set in a hosted loop, in its tools' bodies, and in the tasks and threads that they start."""
current_tool: ContextVar[ToolContext | None] = ContextVar("current_tool", default=None)


def tool_context() -> ToolContext:
    """The `ToolContext` of the call in progress, for a tool that was written for a framework."""
    if (context := current_tool.get()) is None:
        raise SetupError("tool_context() works only inside a tool that Roundsman is calling.")
    return context


def numbered(name: str, started: Counter[str]) -> str:
    """The name for one more conversation from a place: "judge", then "judge #2", and so on."""
    started[name] += 1
    return name if started[name] == 1 else f"{name} #{started[name]}"


def unnumbered(scope: str) -> str:
    return re.sub(r" #\d+", "", scope)


def written_arguments(call: ToolCall) -> str:
    """A call's arguments as text. Broken ones stay broken, so that the framework refuses them."""
    return f"<{call.fault}>" if call.fault and not call.arguments else as_text(call.arguments)
