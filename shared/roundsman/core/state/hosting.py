"""What a framework's loop has been given, in order, so that another can be given the same."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roundsman.core import log
from roundsman.core.log import loops

LoopStep = (
    (log.ModelResponded | loops.CallsRequested | loops.LoopAnswered | loops.LoopPrompted)
    | log.MessageReceived
    | log.InstructionAdded
)


class Saved(NamedTuple):
    """What an attempt left for the loop, encrypted."""

    number: int
    """Its place among all that the run's attempts have left."""
    attempt: int
    sealed: str


@dataclass(slots=True)
class Hosting:
    steps: list[LoopStep] = field(default_factory=list)
    turns: int = 0
    """How many of the run's turns a framework asked for."""
    has_answered: bool = False
    """The loop is at an answer that the log has."""
    has_stopped: bool = False
    """The run has ended because the framework stopped short, and the loop has not moved since."""
    first_action: int = 0
    """How many actions the run had at the loop's latest prompt."""
    reopened_at: int | None = None
    """The place among the steps of the last message that reopened the run."""
    saved: dict[str, tuple[Saved, ...]] = field(default_factory=dict)
    """By action."""
    saves: int = 0

    def on_responded(self, entry: log.ModelResponded) -> None:
        self.steps.append(entry)
        self.turns += 1
        self.has_stopped = False

    def on_saved(self, entry: loops.StateSaved, attempt: int) -> None:
        self.saves += 1
        earlier = self.saved.get(entry.action_id, ())
        self.saved[entry.action_id] = (*earlier, Saved(self.saves, attempt, entry.sealed))

    def on_answered(self, entry: loops.LoopAnswered) -> None:
        self.steps.append(entry)
        self.has_answered = True

    def on_prompted(self, entry: loops.LoopPrompted, actions: int) -> None:
        self.steps.append(entry)
        self.has_answered = self.has_stopped = False
        self.first_action = actions
