"""What a run has spent, what it holds, and a bound on the input of its next model call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from roundsman.core.log import ChildFinished, ModelRequested, RequestSize, SpendKind
from roundsman.core.log.transcript import AttachmentInfo, Usage

# Tokens that a provider adds around what it is sent, such as its own prompt for tool use.
FIRST_REQUEST_MARGIN = 1024
NEXT_REQUEST_MARGIN = 64
MESSAGE_MARGIN = 64


@dataclass(slots=True)
class Meter:
    micros: dict[SpendKind, int] = field(
        default_factory=lambda: {"model": 0, "tool": 0, "retry": 0}
    )
    children_micros: int = 0
    """The part of `micros` that descendants spent."""
    held_micros: int = 0
    usage: Usage = field(default_factory=Usage)
    asked: ModelRequested | None = None
    """The model call in flight."""
    counted: tuple[ModelRequested, Usage] | None = None
    """The provider's own count of the request that the next one will begin with."""

    @property
    def spent_micros(self) -> int:
        return sum(self.micros.values())

    @property
    def own_micros(self) -> int:
        """What the run spent itself, without its descendants."""
        return self.spent_micros - self.children_micros

    def hold(self, micros: int) -> None:
        self.held_micros += micros

    def settle(self, held_micros: int, kind: SpendKind, cost_micros: int) -> None:
        self.held_micros -= held_micros
        self.micros[kind] += cost_micros

    def on_rejoined(self, child: ChildFinished) -> None:
        for kind, micros in child.micros.items():
            self.micros[kind] += micros
            self.children_micros += micros
        self.usage += child.usage

    def on_asked(self, asked: ModelRequested) -> None:
        self.asked = asked
        self.hold(asked.hold_micros)

    def settle_ask(self, kind: SpendKind, cost_micros: int, usage: Usage | None) -> ModelRequested:
        asked, self.asked = self.asked, None
        assert asked is not None
        self.settle(asked.hold_micros, kind, cost_micros)
        if usage and (usage.input_tokens or usage.output_tokens):
            self.usage += usage
        return asked

    def input_bound(self, origin: str, size: RequestSize, files: Sequence[AttachmentInfo]) -> int:
        """No token is shorter than a byte, so bytes bound whatever has not been counted."""
        if self.counted:
            asked, usage = self.counted
            if (asked.origin, asked.size.tools_digest) == (origin, size.tools_digest):
                added = max(0, _most_tokens(size) - _most_tokens(asked.size))
                return usage.input_tokens + usage.output_tokens + added + NEXT_REQUEST_MARGIN
        # Only a summary has no digest of tools, and it is sent no files.
        in_files = sum(file.token_bound for file in files) if size.tools_digest else 0
        return _most_tokens(size) + in_files + FIRST_REQUEST_MARGIN


def _most_tokens(size: RequestSize) -> int:
    return size.bytes + size.messages * MESSAGE_MARGIN
