"""A run's budget: its limits, and the money, tokens and time that it has used or holds."""

from dataclasses import dataclass, field

from roundsman.core.limits import Limits
from roundsman.core.log import ChildFinished, ModelRequested, RequestSize, SpendKind
from roundsman.core.log.transcript import Usage
from roundsman.core.money import cap_in_micros

# Tokens that a provider adds around what it is sent, such as its own prompt for tool use.
FIRST_REQUEST_MARGIN = 1024
NEXT_REQUEST_MARGIN = 64
MESSAGE_MARGIN = 64


@dataclass(slots=True)
class Budget:
    limits: Limits
    micros: dict[SpendKind, int] = field(
        default_factory=lambda: {"model": 0, "tool": 0, "retry": 0}
    )
    children_micros: int = 0
    """The part of `micros` that sub-agents spent."""
    held_micros: int = 0
    usage: Usage = field(default_factory=Usage)
    request: ModelRequested | None = None
    """The model call in flight."""
    last_counted: tuple[ModelRequested, Usage] | None = None
    """The provider's own token count for the request that the next one will begin with."""
    used_ms: int = 0
    """The time that had been used when the clock last started or stopped."""
    clock_started_ms: int | None = None
    used_before_children_ms: int = 0

    @property
    def spent_micros(self) -> int:
        return sum(self.micros.values())

    @property
    def own_micros(self) -> int:
        """What the run spent itself, without its sub-agents."""
        return self.spent_micros - self.children_micros

    @property
    def free_micros(self) -> int:
        return cap_in_micros(self.limits.max_cost_usd) - self.spent_micros - self.held_micros

    @property
    def left_ms(self) -> int:
        return round(self.limits.max_seconds * 1000) - self.used_ms

    @property
    def deadline_ms(self) -> int | None:
        """None while the clock is stopped."""
        return None if self.clock_started_ms is None else self.clock_started_ms + self.left_ms

    def input_bound(
        self, origin: str, size: RequestSize, job_file_tokens: int, *, follows_on: bool = True
    ) -> int:
        """The most input tokens that a request can take. No token is shorter than a byte.

        `follows_on` says that it begins with the request of the last turn.
        """
        if self.last_counted and follows_on:
            before, usage = self.last_counted
            if (before.origin, before.size.tools_digest) == (origin, size.tools_digest):
                # The last count lacks the results' files if the server refused them that time.
                added = max(0, _most_tokens(size) - _most_tokens(before.size)) + size.file_tokens
                return usage.input_tokens + usage.output_tokens + added + NEXT_REQUEST_MARGIN
        return _most_tokens(size) + size.file_tokens + job_file_tokens + FIRST_REQUEST_MARGIN

    def settle(self, held_micros: int, kind: SpendKind, cost_micros: int) -> None:
        """Replace a hold with what the call really cost."""
        self.held_micros -= held_micros
        self.micros[kind] += cost_micros

    def settle_request(self, kind: SpendKind, micros: int, usage: Usage | None) -> ModelRequested:
        request, self.request = self.request, None
        assert request is not None
        self.settle(request.hold_micros, kind, micros)
        if usage and (usage.input_tokens or usage.output_tokens):
            self.usage += usage
        return request

    def stop_clock(self, at_ms: int) -> None:
        if self.clock_started_ms is not None:
            self.used_ms += max(0, at_ms - self.clock_started_ms)
        self.clock_started_ms = None

    def on_model_requested(self, request: ModelRequested) -> None:
        self.request = request
        self.held_micros += request.hold_micros

    def on_child_requested(self, at_ms: int) -> None:
        self.stop_clock(at_ms)
        self.used_before_children_ms = self.used_ms

    def on_child_finished(self, child: ChildFinished, at_ms: int) -> None:
        for kind, micros in child.micros.items():
            self.micros[kind] += micros
            self.children_micros += micros
        self.usage += child.usage
        # Children ran side by side, and their own clocks left out any time with a person.
        self.used_ms = max(self.used_ms, self.used_before_children_ms + child.used_ms)
        self.clock_started_ms = at_ms


def _most_tokens(size: RequestSize) -> int:
    return size.bytes + size.messages * MESSAGE_MARGIN
