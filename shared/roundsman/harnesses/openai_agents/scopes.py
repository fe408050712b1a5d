"""Names each conversation beside the main one by where it was started.

Parallel guardrails and tool calls reach their model in any order, so a count alone would give one
of them another's reply in a replay.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from roundsman.authoring.port import numbered
from roundsman.core.log.transcript import ToolDefinition

if TYPE_CHECKING:
    from roundsman.harnesses.openai_agents.model import PortModel


@dataclass
class Scope:
    """A prompt, a guardrail, a tool call or a call of `Runner`, within the one that started it."""

    path: str = ""
    ruled: Collection[str] = ()
    """The tools that have rules."""
    own_tools: Sequence[ToolDefinition] = ()
    model: "PortModel | None" = None
    """Set for a call of `Runner`."""
    _started: Counter[str] = field(default_factory=Counter, init=False)

    def child(self, name: str) -> "Scope":
        path = f"{self.path}/{numbered(name, self._started)}"
        return Scope(path.lstrip("/"), self.ruled, self.own_tools)

    def next_prompt(self) -> "Scope":
        return replace(self, path=self.child("prompt").path)


_current: ContextVar[Scope] = ContextVar("openai_agents_scope")


def current_scope() -> Scope:
    """There is none yet in a tool that was not written for this SDK."""
    return _current.get(None) or Scope("tool")


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
