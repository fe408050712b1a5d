"""Tools: what an agent can do, and what is safe when doing it goes wrong."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import (
    Annotated,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from pydantic import ConfigDict, Field, StrictBool, ValidationError
from pydantic.dataclasses import dataclass as checked_dataclass

from roundsman.authoring.functions import innermost, is_unbound_method
from roundsman.authoring.signature import Signature
from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.log.states import Effect
from roundsman.core.log.transcript import ToolDefinition
from roundsman.core.values import Json
from roundsman.core.views.run_view import Action

P = ParamSpec("P")
Q = ParamSpec("Q")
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
    tool: str = ""
    """The name by which the model called it."""
    run_id: str
    tenant: str
    deps: Any = field(default=None, repr=False)
    """What the agent's `lifespan` yielded."""
    data: Json = field(default=None, repr=False)
    """What the submitter passed as `data`."""
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)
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


class Options(TypedDict, total=False):
    """The keyword arguments of `@tool`. `Rules` has their defaults."""

    approval: bool | Callable[..., Any]
    timeout_s: float
    retries: int
    max_calls: int | None
    max_concurrency: int | None
    cost_usd: float
    polls: bool
    repeatable: bool
    reconcile: Callable[..., Any] | None
    queue: str | None


@checked_dataclass(
    frozen=True, kw_only=True, config=ConfigDict(allow_inf_nan=False, extra="forbid")
)
class Rules:
    """How a tool may be called."""

    name: Name
    effect: Effect
    approval: StrictBool | Callable[..., Any] = False
    timeout_s: Annotated[float, Field(gt=0)] = 60
    retries: Annotated[int, Field(ge=0)] = 2
    max_calls: Annotated[int, Field(ge=0)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    cost_usd: Annotated[float, Field(ge=0, le=1e9)] = 0
    polls: bool = False
    repeatable: bool = False
    reconcile: Callable[..., Any] | None = None
    queue: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")] | None = None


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
        self.function = self.__wrapped__ = function
        self.needs_instance = is_unbound_method(function)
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

    @staticmethod
    def from_schema(
        name: str,
        schema: dict[str, Json],
        function: Callable[..., R],
        *,
        description: str | None = None,
        effect: Effect | None = None,
        **options: Unpack[Options],
    ) -> "Tool[..., R]":
        """Declare a tool by a JSON schema. The function gets the arguments by name, as JSON."""
        from roundsman.authoring.schemas import FunctionSchemaSignature  # jsonschema is slow

        rules = _checked_rules(function, name, effect, options)
        signature = FunctionSchemaSignature(function, name, description, schema, ToolContext)
        return Tool(function, rules, signature)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "Tool[Q, R]": ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind a method to its instance, with those of its rules that are methods too."""
        if not self.needs_instance or (instance is None and callable(self.function)):
            return self  # a class method is not callable, and binds to its class

        def bind(each: Any) -> Any:
            return each.__get__(instance, owner) if is_unbound_method(each) else each

        bound, rules = copy.copy(self), self.rules
        bound.function = bound.__wrapped__ = bind(self.function)
        bound.rules = replace(rules, approval=bind(rules.approval), reconcile=bind(rules.reconcile))
        bound.needs_instance = False
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.name}, {self.rules.effect}>"


def tool(
    effect: Effect | None = None, *, name: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a tool. Its schema comes from its annotations and its docstring.

    `effect` is required: "read" changes nothing, "idempotent" is safe to send again under the
    same key, and "unsafe" never runs twice by itself.
    """

    def declare(function: Callable[P, R]) -> Tool[P, R]:
        own_name = getattr(function, "__name__", getattr(innermost(function), "__name__", ""))
        return Tool(function, _checked_rules(function, name or own_name, effect, options))

    if callable(effect):  # a bare `@tool`
        declare(effect)
    return declare


def _checked_rules(function: Any, name: str, effect: Effect | None, options: Options) -> Rules:
    if not callable(innermost(function)):
        raise SetupError(f"Tool {name} needs a function, not {type(function).__name__}.")
    if effect is None or effect not in get_args(Effect):
        raise SetupError(
            f'Tool {name} needs an effect: write @tool(effect="read"), '
            'or "idempotent", or "unsafe".'
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"Tool {name} must return its result, not yield it.")
    try:
        return Rules(name=name, effect=effect, **options)
    except ValidationError as error:
        raise SetupError(f"Tool {name}: {in_one_line(error)}.") from None
