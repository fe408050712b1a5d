"""What a framework's loop has been given, in order, so that another can be given the same."""

from dataclasses import dataclass, field

from roundsman.core import log
from roundsman.core.log import loops

LoopStep = (
    (log.ModelResponded | loops.CallsRequested | loops.LoopAnswered | loops.LoopPrompted)
    | log.MessageReceived
    | log.InstructionAdded
)


@dataclass(slots=True)
class Hosting:
    steps: list[LoopStep] = field(default_factory=list)
    turns: int = 0
    """How many of the run's turns a framework asked for."""
    has_answered: bool = False
    """The loop is at an answer that the log has."""
    has_tripped: bool = False
    """The run has ended on a guardrail, and the loop has had no prompt since."""
    first_action: int = 0
    """How many actions the run had at the loop's latest prompt."""

    def on_responded(self, entry: log.ModelResponded) -> None:
        self.steps.append(entry)
        self.turns += 1

    def on_answered(self, entry: loops.LoopAnswered) -> None:
        self.steps.append(entry)
        self.has_answered = True

    def on_prompted(self, entry: loops.LoopPrompted, actions: int) -> None:
        self.steps.append(entry)
        self.has_answered = self.has_tripped = False
        self.first_action = actions
