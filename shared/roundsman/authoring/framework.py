"""The base class of the harnesses that run another framework's loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

from pydantic import TypeAdapter, ValidationError

from roundsman.authoring.port import Port
from roundsman.core.errors import SetupError, in_one_line
from roundsman.toolsets.checks import CHECKED
from roundsman.toolsets.mcp import ToolRules

_RULES = TypeAdapter(dict[str, ToolRules], config=CHECKED)


class Framework(ABC):
    """An adapter: it runs a framework's loop so that every model and tool call passes a `Port`."""

    name: ClassVar[str]
    """The framework's, for messages."""
    kept_bytes: ClassVar[int] = 250_000
    """About how much memory a loop takes before its first turn."""
    guards_input = False
    """Whether the framework checks each prompt. A user's message then waits for its answer."""

    def __init__(
        self,
        *,
        rules: Mapping[str, ToolRules] | None,
        dependencies: Callable[[Any], Any] | None = None,
    ) -> None:
        try:
            self.rules = _RULES.validate_python({} if rules is None else rules)
        except ValidationError as error:
            raise SetupError(f"{type(self).__name__}: in rules, {in_one_line(error)}.") from None
        if not (dependencies is None or callable(dependencies)):
            raise SetupError(
                f"{type(self).__name__}: each run needs dependencies of its own, so pass a "
                "function that makes them, such as lambda run: Shop(**run.data)."
            )
        self.dependencies = dependencies

    def problem_with(self, tools: Sequence[object]) -> str | None:
        """Why it cannot be the harness of an `Agent` with these tools, if it cannot."""
        return None

    def load(self) -> None:  # noqa: B027
        """Called once by each worker that serves the agent. It may raise `SetupError`."""

    @abstractmethod
    async def run(self, port: Port) -> NoReturn:
        """Run the framework on `port.prompt`, and then on each prompt that `port.answer` returns.

        It is cancelled when the worker lets go of the loop. If it raises, the run stops, but
        after a `TransientError` the loop is replayed.
        """
