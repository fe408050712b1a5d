"""Tools: what an agent can do, and what is safe when doing it goes wrong."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args

from pydantic import ConfigDict, Field, StrictBool, ValidationError
from pydantic.dataclasses import dataclass as checked_dataclass

from roundsman.authoring.signature import Signature
from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.log.states import Effect
from roundsman.core.log.transcript import ToolDefinition
from roundsman.core.values import Json
from roundsman.core.views.run_view import Action

P = ParamSpec("P")
R = TypeVar("R")

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class ToolError(Exception):
    """Raised by a tool that changed nothing. The model is told the message."""


class TransientError(Exception):
    """Raised by a tool that changed nothing. The call is tried again."""


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Facts about the call, for a tool with a parameter of this type. The model never sees it."""

    idempotency_key: str
    """The same in every attempt of one call."""
    attempt: int
    """1 at first."""
    run_id: str
    tenant: str
    deps: Any = field(default=None, repr=False)
    """What the agent's `lifespan` yielded."""
    data: Json = field(default=None, repr=False)
    """What the submitter passed as `data`."""
    read_actions: Callable[[], Sequence[Action]] = field(default=tuple, repr=False)

    @property
    def actions(self) -> Sequence[Action]:
        """The run's calls so far, this one included, as in the run view."""
        return self.read_actions()


@dataclass(frozen=True)
class Happened:
    """What `reconcile` returns if the call took effect, with its result."""

    result: Any = None


@dataclass(frozen=True)
class NotHappened:
    """What `reconcile` returns if the call had no effect."""


@dataclass(frozen=True)
class Unknown:
    """What `reconcile` returns if it cannot tell."""


@checked_dataclass(frozen=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))
class Rules:
    """The options given to `@tool`."""

    name: Name
    effect: Effect
    approval: StrictBool | Callable[..., Any]
    timeout_s: Annotated[float, Field(gt=0)]
    retries: Annotated[int, Field(ge=0)]
    max_calls: Annotated[int, Field(ge=0)] | None
    cost_usd: Annotated[float, Field(ge=0, le=1e9)]
    polls: bool
    repeatable: bool
    reconcile: Callable[..., Any] | None
    queue: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")] | None


class Tool(Generic[P, R]):
    """A function that a model may call. Calling it yourself just calls the function."""

    # Roundsman's own tools may set these four.
    delegates = False
    """Whether a call starts a child run of the agent that has the tool's name."""
    contained = False
    """Whether the model can inspect its effects, so that a call in doubt needs no person."""
    where: Callable[[Any], Awaitable[str | None]] | None = None
    """Finds the queue for each call, in place of `rules.queue`."""
    preview: Callable[..., Awaitable[str]] | None = None
    """Describes a call for a reviewer. It takes the tool's arguments, on the tool's queue."""

    def __init__(
        self, function: Callable[P, R], rules: Rules, signature: Signature | None = None
    ) -> None:
        self.function = function
        self.rules = rules
        self.name = rules.name
        self.signature = signature or Signature(function, self.name, ToolContext)
        self.definition = ToolDefinition(
            name=self.name, description=self.signature.description, parameters=self.signature.schema
        )
        self.__doc__ = function.__doc__
        if callable(rules.approval):
            self.signature.check_fits(rules.approval, "approval", some=True)
        if rules.reconcile:
            self.signature.check_fits(rules.reconcile, "reconcile", "ctx")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}, {self.rules.effect}>"


def tool(
    effect: Effect | None = None,
    *,
    approval: bool | Callable[..., Any] = False,
    timeout_s: float = 60,
    retries: int = 2,
    max_calls: int | None = None,
    cost_usd: float = 0,
    polls: bool = False,
    repeatable: bool = False,
    reconcile: Callable[..., Any] | None = None,
    queue: str | None = None,
    name: str | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a tool. Its schema comes from its annotations and its docstring.

    `effect` is required: "read" changes nothing, "idempotent" is safe to send again under the
    same key, and "unsafe" never runs twice by itself.
    """

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        tool_name = name or str(getattr(function, "__name__", ""))
        if effect not in get_args(Effect):
            raise SetupError(
                f'Tool {tool_name} needs an effect: write @tool(effect="read"), '
                'or "idempotent", or "unsafe".'
            )
        assert effect is not None
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SetupError(f"Tool {tool_name} must return its result, not yield it.")
        try:
            rules = Rules(
                name=tool_name,
                effect=effect,
                approval=approval,
                timeout_s=timeout_s,
                retries=retries,
                max_calls=max_calls,
                cost_usd=cost_usd,
                polls=polls,
                repeatable=repeatable,
                reconcile=reconcile,
                queue=queue,
            )
        except ValidationError as error:
            raise SetupError(f"Tool {tool_name}: {in_one_line(error)}.") from None
        return Tool(function, rules)

    if callable(effect):  # a bare `@tool`
        declare(effect)
    return declare
