"""How near a run is to done, and the signs that it is not getting there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roundsman.core import log
from roundsman.core.state.conversation import TurnState
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json, digest


class Mark(NamedTuple):
    """A point in the log from which the run can go on."""

    round: int
    version: int
    at_ms: int


class Failure(NamedTuple):
    source: str
    """`model`, or the name of a tool or a server."""
    message: str


@dataclass(slots=True)
class ProgressState:
    """The run's answer, and what `done_when` has found."""

    checkpoint: Mark
    checked: bool = True
    """False from a new turn or result until `done_when` has been asked about it."""
    answer: log.AnswerChecked | None = None
    output: Json = None
    covered: dict[str, Json] = field(default_factory=dict)
    missing: tuple[str, ...] | None = None
    """None until `done_when` has been asked."""
    evidence_seen: set[str] = field(default_factory=set)

    def on_answer(self, entry: log.AnswerChecked, turn: TurnState | None) -> None:
        """A framework's answer is always typed, and may come with no turn."""
        self.answer = entry
        if entry.fault is None and not (turn and turn.draft):
            self.output = turn.turn.answer if turn and not entry.typed else entry.output

    def on_checked(self, entry: log.ProgressChecked, checkpoint: Mark) -> bool:
        """Return whether there is new evidence. What was lost and found again is not new."""
        self.checked, self.checkpoint = True, checkpoint
        self.covered.update(entry.covered)
        for item in entry.uncovered:
            del self.covered[item]
        if entry.missing is not None:
            self.missing = entry.missing
        new = set(map(digest, entry.covered.items())) - self.evidence_seen
        self.evidence_seen |= new
        return bool(new)


@dataclass(slots=True)
class Streaks:
    """Counts of bad signs in a row. They all start afresh when a person resumes the run."""

    last_gain_round: int = 0
    tool_errors: int = 0
    """Turns in which calls failed and none succeeded. The model learns of those all at once."""
    denials: int = 0
    unknown_tool_rounds: set[int] = field(default_factory=set)
    turns_without_calls: int = 0
    failed_requests: int = 0
    rate_limits: int = 0
    outage_since_ms: int | None = None
    ruled_out: set[str] = field(default_factory=set)
    takeovers: int = 0
    crashes_alone: int = 0
    overflows: int = 0
    summary_tried: bool = False
    failed_listings: int = 0
    waits: int = 0

    def on_responded(self, entry: log.ModelResponded) -> None:
        if entry.scope is None:
            is_answer = not (entry.turn.calls or entry.draft)
            self.turns_without_calls = self.turns_without_calls + 1 if is_answer else 0
        self.on_model_answered()

    def on_model_answered(self) -> None:
        self.failed_requests = self.rate_limits = self.overflows = self.waits = 0
        self.outage_since_ms, self.summary_tried = None, False

    def on_model_failed(self, entry: log.ModelFailed, request: log.ModelRequested) -> None:
        self.failed_requests += entry.trouble == "unavailable"
        self.rate_limits += entry.trouble == "rate_limit"
        if request.summary:
            self.summary_tried |= entry.trouble in ("overflow", "refused")
        else:
            self.overflows += entry.trouble == "overflow"

    def denial_count(self, *, no_such_tool: bool) -> tuple[str, int]:
        """The name of the limit that a denied call counts against, and the count so far."""
        if no_such_tool:
            return "max_unknown_tools", len(self.unknown_tool_rounds)
        return "max_denials", self.denials

    def on_validated(self, entry: log.CallValidated, round: int) -> None:
        if entry.no_such_tool:
            self.unknown_tool_rounds.add(round)
        else:
            self.denials += entry.verdict == "deny"
        if entry.polls:
            self.last_gain_round = round

    def on_call_finished(self, entry: log.CallFinished, turn: Sequence[ActionState]) -> None:
        if entry.status == "succeeded":
            self.tool_errors = 0
        elif not any(action.is_open or action.status == "succeeded" for action in reversed(turn)):
            failed = [action for action in turn if action.status in ("failed", "blocked")]
            self.tool_errors += bool(failed) and not failed[0].is_passed  # once for each turn
