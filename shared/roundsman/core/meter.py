"""What a run has spent, what it holds, and a bound on the input of its next model call."""

from dataclasses import dataclass, field
from typing import Literal

from roundsman.core.log import Asked, AskFailed, Replied
from roundsman.core.transcript import Usage

SpendKind = Literal["model", "tool", "retry"]

# Tokens that a provider adds around what it is sent, such as its own prompt for tool use.
FIRST_REQUEST_MARGIN = 1024
NEXT_REQUEST_MARGIN = 64
MESSAGE_MARGIN = 64


@dataclass(frozen=True, slots=True)
class _Count:
    """A provider's own count of the conversation up to some point."""

    asked: Asked
    tokens: int
    said_bytes: int


@dataclass(slots=True)
class Meter:
    micros: dict[SpendKind, int] = field(
        default_factory=lambda: {"model": 0, "tool": 0, "retry": 0}
    )
    held_micros: int = 0
    usage: Usage = field(default_factory=Usage)
    asked: Asked | None = None
    """The model call in flight."""
    said_bytes: int = 0
    _count: _Count | None = None

    @property
    def spent_micros(self) -> int:
        return sum(self.micros.values())

    def hold(self, micros: int) -> None:
        self.held_micros += micros

    def settle(self, held_micros: int, kind: SpendKind, cost_micros: int) -> None:
        self.held_micros -= held_micros
        self.micros[kind] += cost_micros

    def on_asked(self, asked: Asked) -> None:
        self.asked = asked
        self.hold(asked.hold_micros)

    def settle_ask(self, entry: Replied | AskFailed) -> None:
        asked, self.asked = self.asked, None
        assert asked is not None
        kind: SpendKind = "model" if isinstance(entry, Replied) else "retry"
        self.settle(asked.hold_micros, kind, entry.cost_micros)
        self.usage += entry.usage or Usage()
        if isinstance(entry, Replied) and entry.counted:
            tokens = entry.usage.input_tokens + entry.usage.output_tokens
            self._count = _Count(asked, tokens, self.said_bytes)

    def note_message(self, size_bytes: int) -> None:
        self.said_bytes += size_bytes + MESSAGE_MARGIN

    def input_bound(self, origin: str, tools_digest: str, preamble_bytes: int) -> int:
        """No token is shorter than a byte, so bytes bound whatever has not been counted."""
        count = self._count
        if count and (count.asked.origin, count.asked.tools_digest) == (origin, tools_digest):
            return count.tokens + self.said_bytes - count.said_bytes + NEXT_REQUEST_MARGIN
        return preamble_bytes + self.said_bytes + FIRST_REQUEST_MARGIN
