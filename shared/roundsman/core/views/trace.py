"""A run's log as a table for people: one row per step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.money import in_usd
from roundsman.core.rules.waits import purpose
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_datetime, cut
from roundsman.core.views.packet import BRIEF_BYTES

_AboutAction = (
    log.CallValidated
    | log.AttemptStarted
    | log.AttemptEnded
    | log.CallFinished
    | log.ChildRequested
    | log.ChildFinished
    | log.WaitOpened
)

COMPACTIONS = (
    "Long results were capped.",
    "Old thinking was dropped.",
    "Old results were cleared.",
    "Old rounds were summarised.",
    "Only the prompt, the progress and the last round were kept.",
)


@dataclass
class TraceRow:
    """One step of a run: a model call, a tool call, a message, a decision or an ending."""

    kind: Literal["model", "tool", "message", "person", "takeover", "ending"]
    round: int
    at: datetime
    action: str
    """A tool's name, a model's, a resolution or a reason."""
    action_id: str | None = None
    arguments: dict[str, Json] | None = None
    verdict: str | None = None
    status: str | None = None
    result: Json = None
    attempts: int = 0
    gained: list[str] = field(default_factory=list)
    """The items of `covered` that got new evidence."""
    cost_usd: float = 0
    left_usd: float = 0
    child_id: str | None = None
    """The run of a sub-agent, whose rows follow this one. Its cost includes theirs."""
    depth: int = 0


def trace(records: Sequence[log.Record]) -> list[TraceRow]:
    tracer = _Tracer(Run.begin(records[0]))
    for record in records:
        for at_ms, entry in record.entries:
            tracer.follow(entry, at_ms)
    return tracer.rows


class _Tracer:
    """Replays a log, and builds the rows as it goes."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.rows: list[TraceRow] = []
        self.by_action: dict[str, TraceRow] = {}
        self.latest_work: TraceRow | None = None

    def follow(self, entry: log.Entry, at_ms: int) -> None:
        run, spent_before = self.run, self.run.budget.spent_micros
        model = run.budget.request.origin.partition("@http")[0] if run.budget.request else "harness"
        limits_before = run.limits
        run.apply(entry, at_ms)
        if row := self._row_for(entry, as_datetime(at_ms), model, limits_before):
            cost = max(0, run.budget.spent_micros - spent_before)  # a fork starts from nothing
            row.cost_usd = round(row.cost_usd + in_usd(cost), 6)
            row.left_usd = in_usd(max(0, run.budget.free_micros + run.budget.held_micros))

    def _row_for(
        self, entry: log.Entry, at: datetime, model: str, limits_before: Limits
    ) -> TraceRow | None:
        round = self.run.rounds
        match entry:
            case log.ModelResponded(turn=turn):
                said = cut(turn.answer, BRIEF_BYTES) or None
                row = TraceRow("model", round, at, model, status=turn.finish, result=said)
                self.latest_work = row
            case log.ModelFailed(trouble=trouble):
                row = TraceRow("model", round + 1, at, model, status=trouble, result=entry.message)
            case _ if isinstance(entry, _AboutAction):
                return self._action_row(entry, at)
            case log.ProgressChecked() if self.latest_work:
                self.latest_work.gained += entry.covered
                return None
            case log.InstructionAdded() | log.MessageReceived():
                row = TraceRow("message", round, at, entry.by, result=cut(entry.text, BRIEF_BYTES))
            case log.SignalReceived():
                wait = self.run.ledger.by_id[entry.action_id].wait
                did = "answer" if wait and wait.question else "signal"
                said = f"by {entry.by}, dropped: {entry.fault}" if entry.fault else f"by {entry.by}"
                row = TraceRow("person", round, at, did, entry.action_id, result=said)
            case log.SummaryReceived():
                row = TraceRow("model", round, at, model, status="summary")
            case log.Compacted():
                did = COMPACTIONS[entry.level - 1]
                row = TraceRow("message", round, at, "compaction", result=did)
            case log.TakenOver():
                row = TraceRow("takeover", round, at, "takeover", result=f"from {entry.worker}")
            case log.HandoffResolved():
                said = f"by {entry.by}: {entry.note}" if entry.note else f"by {entry.by}"
                row = TraceRow("person", round, at, entry.resolution, entry.action_id, result=said)
            case log.Resumed(limits=Limits() as limits) if limits != limits_before:
                raised = (f"{name}={n}" for name, n in limits if n != getattr(limits_before, name))
                row = TraceRow("person", round, at, "limits", result=", ".join(raised))
            case log.Forked():
                row = TraceRow("person", round, at, "fork", result=f"from {entry.source}")
            case log.Imported():
                row = TraceRow("person", round, at, "import", result="from another store")
            case log.Restored():
                row = TraceRow("person", round, at, "restore", result="from a backup")
            case log.HandoffClaimed():
                did = "release" if entry.released else "claim"
                row = TraceRow("person", round, at, did, result=f"by {entry.by}")
            case log.RunEnded():
                row = TraceRow("ending", round, at, entry.reason, result=entry.detail)
            case _:
                return None
        self.rows.append(row)
        return row

    def _action_row(self, entry: _AboutAction, at: datetime) -> TraceRow:
        action = self.run.ledger.by_id[entry.action_id]
        row = self.by_action.get(action.id)
        # A call that goes on after a handoff gets a new row, below what the person did.
        interrupted = self.rows[-1].kind in ("ending", "person", "message")
        if row is None or (interrupted and not row.child_id and row.status != "waiting"):
            row = TraceRow("tool", action.round, at, action.tool, action.id, action.arguments)
            self.by_action[action.id] = row
            self.rows.append(row)
        if isinstance(entry, log.CallValidated):
            row.verdict = f"{entry.verdict}: {entry.why}" if entry.why else entry.verdict
        row.child_id = action.child_id if action.delegated else None
        row.status, row.attempts = action.status, action.attempts
        row.result = cut(action.error or action.result, BRIEF_BYTES)
        if isinstance(entry, log.WaitOpened):
            row.result = cut(entry.question or purpose(entry), BRIEF_BYTES)
        self.latest_work = row
        return row
