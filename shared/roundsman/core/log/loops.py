"""The entries that only a run with another framework's loop has."""

from typing import Literal

from roundsman.core.log.transcript import ToolCall
from roundsman.core.values import Data, always

GUARDRAIL = "guardrail"
"""The `limit_hit` of a run whose framework's guardrail has tripped."""
GAVE_UP = "gave_up"
"""The `limit_hit` of a run whose framework has given up on the model's replies."""
DIVERGED = "diverged"
"""The `limit_hit` of a run whose loop, in a replay, did not do what the log says it did."""


class CallsRequested(Data):
    """The loop waits for these calls. Each becomes an action of the last turn.

    The calls of a reply do not, since the framework deals with some itself, such as a handoff.
    """

    kind: Literal["calls"] = always("calls")
    round: int
    first: int = 1
    """The position of the first among its round's actions."""
    calls: tuple[ToolCall, ...]
    flagged: tuple[str, ...] = ()
    """The ids of those that the framework wants a person to approve."""


class StateSaved(Data):
    """What an attempt left for the loop beside its result, such as changes to its dependencies."""

    kind: Literal["saved"] = always("saved")
    action_id: str
    sealed: str


class LoopAnswered(Data):
    """The framework has come to its final output. An `AnswerChecked` follows."""

    kind: Literal["loop_answered"] = always("loop_answered")
    is_late: bool = False
    """A message has come that the framework has not seen."""


class LoopPrompted(Data):
    """The framework runs again. Its prompt is all that it has not yet been told."""

    kind: Literal["loop_prompted"] = always("loop_prompted")
