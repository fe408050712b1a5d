"""A model that follows a script, for tests, the demo and benchmarks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from roundsman.core.errors import SetupError
from roundsman.core.views.run_view import RunView


@dataclass(frozen=True, init=False)
class Call:
    """A call to a tool: a step of a script, and what a policy is asked about."""

    tool: str
    arguments: dict[str, Any]

    def __init__(self, tool: str, /, **arguments: Any) -> None:
        object.__setattr__(self, "tool", tool)
        object.__setattr__(self, "arguments", arguments)


@dataclass(frozen=True)
class Say:
    """An answer with no calls."""

    text: str


Step = Call | Say | Sequence[Call | Say]
"""One turn. A list makes several calls in it."""


class Scripted:
    """A model that takes one step a round, from a list or a function (sync or async) of the run.

    It costs nothing. Past the end of a list, it gives empty answers.
    """

    def __init__(self, steps: Sequence[Step] | Callable[[RunView], Step | Awaitable[Step]]) -> None:
        self.steps = steps if callable(steps) else [parts_of(step) for step in steps]


def parts_of(step: object) -> list[Call | Say]:
    parts: list[Any] = list(step) if isinstance(step, list | tuple) else [step]
    for part in parts:
        if not isinstance(part, Call | Say):
            raise SetupError(f"A script's step must be a Call or a Say, not {type(part).__name__}.")
    return parts
