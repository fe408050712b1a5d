"""A run's log as a table for people: one row per step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.log.loops import CallsRequested
from roundsman.core.log.transcript import MAIN, Usage
from roundsman.core.money import cap_in_micros, in_usd
from roundsman.core.rules.waits import purpose
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_datetime, cut
from roundsman.core.views.packet import BRIEF_BYTES
from roundsman.core.views.timeline import Timekeeper, model_name
from roundsman.core.views.values import Excerpt, values_in

_AboutAction = (
    log.CallValidated
    | log.AttemptStarted
    | log.AttemptEnded
    | log.CallFinished
    | log.ChildRequested
    | log.ChildFinished
    | log.WaitOpened
)
_EndOfRequest = log.ModelResponded | log.ModelFailed | log.SummaryReceived | log.NestedCallAnswered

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
    """Under the run's own limit, and those of the runs above it."""
    child_id: str | None = None
    """The run of a sub-agent, whose rows follow this one. Its cost includes theirs."""
    depth: int = 0
    run_id: str = ""
    values: dict[str, Excerpt] = field(default_factory=dict)
    """The start of each text or JSON of the step, such as its `arguments`, `result` or `text`."""
    seconds: float = 0
    """How long the call, or its attempts, took."""
    usage: Usage | None = None
    charge: str | None = None
    """Why it cost what it did, if that is not plain."""
    edit: dict[str, tuple[Json, Json]] = field(default_factory=dict)
    """For an approval: each argument that the reviewer changed, as it was and as it is."""
    between_attempts: bool = False
    run_stopped: bool = False
    """The run stopped while this call was open. If it went on later, it has another row."""
    scope: str | None = None
    """For a framework's model call: whose it is, unless it is the main agent's."""


class Spending(NamedTuple):
    """A row's effect on the run's own money, which its sub-agents also draw on."""

    at_ms: int
    row: TraceRow
    own_micros: int
    cap_micros: int


def trace(records: Sequence[log.Record]) -> list[TraceRow]:
    return Tracer(records).rows


class Tracer:
    """Replays a log, and builds the rows and the timeline as it goes."""

    def __init__(self, records: Sequence[log.Record]) -> None:
        self.run = Run.begin(records[0])
        self.rows: list[TraceRow] = []
        self.timekeeper = Timekeeper(self.run)
        self.spending: list[Spending] = []
        self.broken_off: list[tuple[int, TraceRow]] = []
        """Each model call that failed, and the version after which any text of it was streamed."""
        self._by_action: dict[str, TraceRow] = {}
        self._arguments: dict[str, Excerpt] = {}
        self._edit: dict[str, tuple[Json, Json]] = {}
        self._latest_work: TraceRow | None = None
        self._previous: log.Entry | None = None
        self._asked_in = 0
        for record in records:
            self.run.version += 1
            for index, (at_ms, entry) in enumerate(record.entries):
                self._follow(entry, at_ms, f"{self.run.version}.{index}")
                self._previous = entry

    def _follow(self, entry: log.Entry, at_ms: int, cursor: str) -> None:
        run, request, limits_before = self.run, self.run.budget.request, self.run.limits
        spent_before = run.budget.spent_micros
        if isinstance(entry, log.CallApproved) and entry.arguments is not None:
            self._edit = _changes(run.ledger.by_id[entry.action_id].arguments, entry.arguments)
        run.apply(entry, at_ms)
        budget, at = run.budget, as_datetime(at_ms)
        cost = max(0, budget.spent_micros - spent_before)  # a fork starts from nothing
        took_ms = self.timekeeper.follow(entry, at_ms, cost)
        values = {key: Excerpt.of(f"{cursor}.{key}", v) for key, v in values_in(entry).items()}
        self._take_arguments(entry, values)

        row: TraceRow | None
        if isinstance(entry, _EndOfRequest):
            row = self._model_row(entry, at, request)
        elif isinstance(entry, _AboutAction):
            row = self._action_row(entry, at, cost)
        else:
            row = self._other_row(entry, at, limits_before)
        if row:
            row.values |= values
            row.cost_usd = round(row.cost_usd + in_usd(cost), 6)
            row.seconds = round(row.seconds + took_ms / 1000, 3)
            row.left_usd = in_usd(max(0, budget.free_micros + budget.held_micros))
            cap = cap_in_micros(run.limits.max_cost_usd)
            self.spending.append(Spending(at_ms, row, budget.own_micros, cap))
        elif isinstance(entry, log.ProgressChecked) and self._latest_work:
            self._latest_work.gained += entry.covered
            self._latest_work.values |= values
        elif isinstance(entry, log.ModelRequested):
            self._asked_in = run.version

    def _take_arguments(self, entry: log.Entry, values: dict[str, Excerpt]) -> None:
        """Keep each call's arguments as they now stand, for the rows that it will have."""
        if isinstance(entry, log.ModelResponded | CallsRequested):
            for position, action in enumerate(self.run.ledger.latest, 1):
                if f"call{position}" in values:
                    self._arguments[action.id] = values.pop(f"call{position}")
        elif isinstance(entry, log.CallValidated | log.CallApproved) and "arguments" in values:
            self._arguments[entry.action_id] = values.pop("arguments")

    def _add(self, row: TraceRow) -> TraceRow:
        row.run_id = self.run.id
        self.rows.append(row)
        return row

    def _model_row(
        self, entry: _EndOfRequest, at: datetime, request: log.ModelRequested | None
    ) -> TraceRow:
        model = model_name(request) if request else "harness"
        row = self._add(TraceRow("model", self.run.rounds, at, model))
        if request and request.scope != MAIN:
            row.scope = request.scope
        if isinstance(entry, log.ModelFailed):
            row.round += not (request and request.action_id)
            row.status, row.result = entry.trouble, entry.message
            row.usage, cost = entry.usage, entry.cost_micros
            if self._asked_in == self.run.version - 1:
                self.broken_off.append((self._asked_in, row))
        else:
            row.usage, cost = (
                (entry.bill.usage, entry.bill.cost_micros) if entry.bill else (None, 0)
            )
            row.status = "summary"
        if isinstance(entry, log.ModelResponded):
            row.status, row.result = entry.turn.finish, cut(entry.turn.answer, BRIEF_BYTES) or None
            self._latest_work = row
            if entry.scope and not row.result:  # a handoff or an output gets no row of its own
                row.result = cut(", ".join(c.name for c in entry.turn.calls), BRIEF_BYTES) or None
        elif isinstance(entry, log.NestedCallAnswered):
            row.status, row.result = "nested", cut(entry.text, BRIEF_BYTES) or None
        if cost and request and row.usage == request.worst_case:
            row.usage = None
            row.charge = (
                "The provider may bill this call, and reported no usage for it. So it counts at "
                f"its worst case: {request.input_bound:,} tokens in and "
                f"{request.max_output_tokens:,} out."
            )
        elif cost and isinstance(entry, log.ModelFailed):
            row.charge = "The provider billed the tokens that it used before the call ended."
        return row

    def _action_row(self, entry: _AboutAction, at: datetime, cost_micros: int) -> TraceRow:
        action = self.run.ledger.by_id[entry.action_id]
        if (row := self._by_action.get(action.id)) is None:
            row = self._add(TraceRow("tool", action.round, at, action.tool, action.id))
            self._by_action[action.id] = row
        row.arguments, row.values["arguments"] = action.arguments, self._arguments[action.id]
        row.child_id = action.child_id if action.delegated else None
        row.status, row.attempts = action.status, action.attempts
        is_idle = action.status == "planned" and not (action.in_flight or action.delegated)
        row.between_attempts = is_idle and action.attempts > 0
        row.result = cut(action.error or action.result, BRIEF_BYTES)
        match entry:
            case log.CallValidated():
                row.verdict = f"{entry.verdict}: {entry.why}" if entry.why else entry.verdict
            case log.WaitOpened():
                row.result = cut(entry.question or purpose(entry), BRIEF_BYTES)
            case log.AttemptEnded() if cost_micros and entry.outcome != "returned":
                row.charge = "Each attempt counts at the tool's price, even one with no result."
        if not action.error:
            row.values.pop("error", None)
        self._latest_work = row
        return row

    def _other_row(self, entry: log.Entry, at: datetime, limits_before: Limits) -> TraceRow | None:
        round = self.run.rounds
        match entry:
            case log.InstructionAdded() if isinstance(self._previous, log.CallApproved):
                return None  # it tells the model of an edit, which the approval's row shows
            case log.InstructionAdded() | log.MessageReceived():
                row = TraceRow("message", round, at, entry.by, result=cut(entry.text, BRIEF_BYTES))
            case log.SignalReceived():
                wait = self.run.ledger.by_id[entry.action_id].wait
                did = "answer" if wait and wait.question else "signal"
                said = f"by {entry.by}, dropped: {entry.fault}" if entry.fault else f"by {entry.by}"
                row = TraceRow("person", round, at, did, entry.action_id, result=said)
            case log.Compacted():
                did = COMPACTIONS[entry.level - 1]
                row = TraceRow("message", round, at, "compaction", result=did)
            case log.TakenOver():
                row = TraceRow("takeover", round, at, "takeover", result=f"from {entry.worker}")
            case log.HandoffResolved():
                said = f"by {entry.by}: {entry.note}" if entry.note else f"by {entry.by}"
                row = TraceRow("person", round, at, entry.resolution, entry.action_id, result=said)
                if self._edit and entry.action_id:
                    row.edit, self._edit = self._edit, {}
                    row.values["arguments"] = self._arguments[entry.action_id]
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
                if (output := self.run.progress.output) is not None:
                    row.values["answer"] = Excerpt.of(f"answer.{self.run.endings}", output)
                self._close_rows()
            case _:
                return None
        return self._add(row)

    def _close_rows(self) -> None:
        """A call that goes on after an ending gets a new row, below what the person did."""
        for id, row in list(self._by_action.items()):
            if not row.child_id and row.status != "waiting":
                row.run_stopped = self.run.ledger.by_id[id].is_open
                del self._by_action[id]


def _changes(before: dict[str, Json], after: dict[str, Json]) -> dict[str, tuple[Json, Json]]:
    return {
        name: (cut(before.get(name), BRIEF_BYTES), cut(after.get(name), BRIEF_BYTES))
        for name in before | after
        if (name in before, before.get(name)) != (name in after, after.get(name))
    }
