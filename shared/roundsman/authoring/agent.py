"""An agent: a model, its tools, and the code that bounds them."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pydantic import ValidationError

from roundsman.authoring.framework import Framework
from roundsman.authoring.harness import Harness, Loop
from roundsman.authoring.schedules import Schedule, problem_with
from roundsman.authoring.scripted import Call, Scripted
from roundsman.authoring.tools import Tool, ToolContext
from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.limits import Limits
from roundsman.core.manifest import NAME
from roundsman.core.model import Model
from roundsman.core.sinks import AnySink, Sink
from roundsman.core.views.run_view import RunView
from roundsman.toolsets import Toolset


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What `done_when` returns. The run is complete when nothing is missing."""

    covered: Mapping[str, Any] = field(default_factory=dict)
    """Each item that is covered, with its evidence as JSON."""
    missing: Sequence[str]
    """A sentence for each thing that is still to do."""


@dataclass(frozen=True)
class Allow:
    """A policy's decision that the call may run."""


@dataclass(frozen=True)
class Deny:
    """A policy's decision that the call may not run."""

    why: str


@dataclass(frozen=True)
class Review:
    """A policy's decision that a person must approve the call."""

    why: str


PolicyDecision = Allow | Deny | Review
Lifespan = AbstractAsyncContextManager[Any] | Callable[[], AbstractAsyncContextManager[Any]]
AroundTool = Callable[[ToolContext], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]

_HARNESS = "an object with a method propose(run), or an adapter such as PydanticAI(agent)"


@dataclass(frozen=True, eq=False)
class Agent:
    """The declaration of an agent. Workers serve it, and backends submit jobs to it by name."""

    name: str
    _: KW_ONLY
    model: str | Model | Scripted
    models: Mapping[str, str | Model | Scripted] = field(default_factory=dict)
    """Other models, by name, of which a job may choose one in place of `model`."""
    instructions: str | Callable[[RunView], str | Awaitable[str]] = ""
    """A function is called as each run starts, and the run keeps what it returns."""
    description: str = ""
    """What a parent's model is told of this agent. By default, the start of its instructions."""
    tools: Sequence["Tool[..., Any] | Toolset | Agent"] = ()
    limits: Limits = field(default_factory=Limits)
    done_when: Callable[[RunView], Progress | Awaitable[Progress]] | None = None
    policy: Callable[[Call, RunView], PolicyDecision | Awaitable[PolicyDecision]] | None = None
    output: Any = None
    """A pydantic type for the final answer."""
    fallback: Sequence[str | Model] = ()
    lifespan: Lifespan | None = None
    """An async context manager that each worker enters once. What it yields is `ctx.deps`."""
    around_tool: AroundTool | None = None
    """Gives a context manager to enter around each attempt, in the tool's own thread or task."""
    on_end: Sequence[Sink] = ()
    """Where every packet is delivered, at least once."""
    schedules: Sequence[Schedule] = ()
    """Jobs that it is given at set times."""
    on_wait: Sequence[Sink] = ()
    """Where each wait is announced, at least once, a sub-agent's too."""
    harness: Harness | Framework = field(default_factory=Loop)
    queue: str = "default"

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise SetupError(f"Agent {self.name}: {problem}.")

    def model_named(self, name: str | None) -> str | Model | Scripted | None:
        """The model of a job that chose that one of `models`, or that chose none."""
        return self.model if name is None else self.models.get(name)

    def models_to_ask(self, name: str | None) -> list[Model]:
        """That model and then the fallbacks; none if it is scripted."""
        if isinstance(first := self.model if name is None else self.models[name], Scripted):
            return []
        return [m if isinstance(m, Model) else Model(m) for m in (first, *self.fallback)]

    def _problem(self) -> str | None:
        for label, text in (("its name", self.name), ("queue", self.queue)):
            if not isinstance(text, str) or not NAME.fullmatch(text):
                return f"{label} must be 1 to 64 letters, digits, dots, dashes or underscores"
        for label, value, kind, wanted in (
            ("models", self.models, Mapping, 'a dict, such as {"fast": "openai:NAME"}'),
            ("tools", self.tools, list | tuple, "a list"),
            ("fallback", self.fallback, list | tuple, "a list"),
            ("on_end", self.on_end, list | tuple, "a list"),
            ("on_wait", self.on_wait, list | tuple, "a list"),
            ("harness", self.harness, Harness | Framework, _HARNESS),
            ("limits", self.limits, Limits, "a Limits"),
        ):
            if not isinstance(value, kind):
                return f"{label} must be {wanted}"
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            return "instructions must be text, or a function of the run"
        if not all(isinstance(name, str) and NAME.fullmatch(name) for name in self.models):
            return (
                "each name in models must be 1 to 64 letters, digits, dots, dashes or underscores"
            )
        for label in ("done_when", "policy", "around_tool"):
            if (hook := getattr(self, label)) is not None and not callable(hook):
                return f"{label} must be a function"
        if inspect.iscoroutinefunction(self.around_tool) or _is_generator(self.around_tool):
            return "around_tool must return a context manager, as @contextmanager makes it do"
        if isinstance(self.harness, Framework) and self.output is not None:
            return f"give the output type to the {self.harness.name} agent, which checks it"
        if isinstance(self.harness, Framework) and (why := self.harness.problem_with(self.tools)):
            return why
        for tool in self.tools:
            if not isinstance(tool, Tool | Toolset | Agent):
                return f"{getattr(tool, '__name__', tool)} is not a tool: give it @tool(effect=...)"
            if isinstance(tool, Tool) and tool.needs_instance:
                return f"the tool {tool.name} is a method: take it from an instance of its class"
        for label, sinks in (("on_end", self.on_end), ("on_wait", self.on_wait)):
            if not all(isinstance(sink, AnySink) for sink in sinks):
                return f"{label} may hold only Webhook, CeleryTask, Exchange and Notify"
        for name, count in Counter(
            tool.name for tool in self.tools if isinstance(tool, Tool)
        ).items():
            if count > 1:
                return f"two tools are named {name}"
        try:
            for choice in (None, *self.models):
                self.models_to_ask(choice)
        except ValidationError as error:
            return in_one_line(error)
        return problem_with(self.schedules)


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
