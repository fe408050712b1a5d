"""What is known of a run at one point of its log, and what follows from that."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self, assert_never

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.log.states import State, check_move
from roundsman.core.log.transcript import Turn, UserText
from roundsman.core.manifest import Versions
from roundsman.core.money import cap_in_micros
from roundsman.core.state.budget import Meter
from roundsman.core.state.conversation import Estimate
from roundsman.core.state.ledger import ActionState, action_id
from roundsman.core.state.repetition import Repetition
from roundsman.core.values import Json, digest

ERRORS_KEPT = 5
EVERY_WRITE = "*"


@dataclass(slots=True)
class TurnState:
    """A model's turn, with one action for each of its calls."""

    turn: Turn
    actions: tuple[ActionState, ...]
    round: int
    place: int
    """In the timeline."""
    only: tuple[str, ...] | None
    draft: bool
    fingerprints: set[str | None] = field(default_factory=set)
    """Of the calls that were judged so far."""
    judged_by: str | None = None
    """The version of the agent that last judged one of its calls."""
    seen_as: dict[tuple[bool, bool], tuple[Turn, int, int]] = field(default_factory=dict)
    """A cache, for whoever lays out the window."""


@dataclass(slots=True)
class Mark:
    """A point in the log from which the run can go on."""

    round: int
    version: int
    at_ms: int


@dataclass(slots=True)
class Streaks:
    """Bad signs in a row. They start afresh when a person sends the run on."""

    gain_round: int = 0
    tool_errors: int = 0
    denials: int = 0
    turns_without_calls: int = 0
    failed_asks: int = 0
    outage_since_ms: int | None = None
    ruled_out: set[str] = field(default_factory=set)
    takeovers: int = 0
    crashes_alone: int = 0
    overflows: int = 0
    summary_tried: bool = False
    failed_listings: int = 0
    waits: int = 0


@dataclass(slots=True)
class RunState:
    job: log.JobSubmitted
    limits: Limits
    versions: Versions
    checkpoint: Mark
    version: int = 0
    """How many records have been written. The entry being applied belongs to the next."""
    state: State = "ready"
    terms: log.RunStarted | None = None

    rounds: int = 0
    timeline: list[UserText | TurnState] = field(default_factory=list)
    steps: list[TurnState] = field(default_factory=list)
    step: TurnState | None = None
    latest_actions: tuple[ActionState, ...] = ()
    rounds_before: int = 0
    """Those that no longer count, since a message reopened the run."""
    model_turns: int = 0
    ledger: list[ActionState] = field(default_factory=list)
    actions: dict[str, ActionState] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)
    """How many actions of each tool were begun."""
    successes: Counter[str] = field(default_factory=Counter)
    children: int = 0
    listings: dict[str, log.ToolsListed] = field(default_factory=dict)
    sealed: list[str] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set)
    unsealed: int = 0
    """A cache: `secrets` has the texts of this many of `sealed`."""
    errors: deque[str] = field(default_factory=lambda: deque(maxlen=ERRORS_KEPT))
    meter: Meter = field(default_factory=Meter)
    repetition: Repetition = field(default_factory=Repetition)
    streaks: Streaks = field(default_factory=Streaks)
    isolated: bool = False
    inheriting_from: str | None = None
    standing: list[log.InheritedWrite] = field(default_factory=list)
    writes_to_review: set[str] = field(default_factory=set)
    """Tools whose calls may have been made before, unseen or in other words; or `EVERY_WRITE`."""
    left_running: dict[str, ActionState] = field(default_factory=dict)
    """The writes, by id, that have an attempt which may still be running."""

    messages: list[str] = field(default_factory=list)
    owes: Literal["turn", "answer"] | None = None
    """What the last message is due, before the run can succeed."""
    last_request_place: int = 0
    """Where in the timeline a person last spoke."""
    harness_said: str | None = None

    layout: log.Compacted | None = None
    edited_through: int = 0
    """The last round whose request does not begin the next one."""
    tools_digest: str | None = None
    estimates: dict[str, Estimate] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """A cache of the attachments."""

    answered: log.AnswerChecked | None = None
    output: Json = None
    assessed: bool = True
    covered: dict[str, Json] = field(default_factory=dict)
    missing: tuple[str, ...] | None = None
    """None until `done_when` has spoken."""
    evidence_seen: set[str] = field(default_factory=set)

    used_ms: int = 0
    ticking_since_ms: int | None = None
    used_before_children_ms: int = 0

    stop: log.Stop | None = None
    ending: log.RunEnded | None = None
    ended_at_ms: int = 0
    endings: int = 0
    claimed_by: str | None = None
    resolved: log.HandoffResolved | None = None
    """What closed the handoff of this ending."""

    def standing_write(
        self, action: ActionState, fingerprint: str | None
    ) -> log.InheritedWrite | None:
        if not self.standing:
            return None
        names = {fingerprint, action.wording} - {None}
        return next(
            (made for made in self.standing if names & {made.fingerprint, made.wording}), None
        )

    @property
    def id(self) -> str:
        return self.job.run_id

    @property
    def restored(self) -> bool:
        return EVERY_WRITE in self.writes_to_review

    @property
    def rounds_left(self) -> int:
        return self.limits.max_rounds - self.rounds + self.rounds_before

    @property
    def open_actions(self) -> list[ActionState]:
        return [action for action in self.latest_actions if action.is_open]

    @property
    def delegations(self) -> list[ActionState]:
        """The calls whose child run has yet to be taken in."""
        return [action for action in self.latest_actions if action.delegated and action.is_open]

    @property
    def unknown_actions(self) -> list[ActionState]:
        return [a for a in self.latest_actions if a.status == "unknown" and not a.waived]

    @property
    def needs_turn(self) -> bool:
        return self.assessed and not self.open_actions

    @property
    def handoff_open(self) -> bool:
        return self.ending is not None and self.ending.handoff and self.resolved is None

    @property
    def free_micros(self) -> int:
        cap = cap_in_micros(self.limits.max_cost_usd)
        return cap - self.meter.spent_micros - self.meter.held_micros

    @property
    def left_ms(self) -> int:
        """Time left when the clock last started or stopped."""
        return round(self.limits.max_seconds * 1000) - self.used_ms

    @property
    def deadline_ms(self) -> int | None:
        return None if self.ticking_since_ms is None else self.ticking_since_ms + self.left_ms

    def moved(self, target: State, why: str) -> log.StateChanged:
        check_move(self.state, target)
        spent = self.meter.spent_micros
        return log.StateChanged(source=self.state, target=target, why=why, spent_micros=spent)


class Run(RunState):
    __slots__ = ()

    @classmethod
    def begin(cls, first: log.Record) -> Self:
        """The run before any entry is applied."""
        at_ms, job = first.entries[0]
        assert isinstance(job, log.JobSubmitted)
        return cls(job, job.limits, job.versions, Mark(0, 1, at_ms))

    def replay(self, records: Iterable[log.Record]) -> None:
        for record in records:
            for at_ms, entry in record.entries:
                self.apply(entry, at_ms)
            self.version += 1

    def apply(self, entry: log.Entry, at_ms: int) -> None:
        match entry:  # those of every round come first
            case log.StateChanged():
                self._on_moved(entry, at_ms)
            case log.ModelRequested():
                self._on_asked(entry)
            case log.ModelResponded():
                self._on_replied(entry)
            case log.CallValidated():
                self._on_judged(entry)
            case log.AttemptStarted():
                self._on_attempted(entry, at_ms)
            case log.AttemptEnded():
                self._on_attempt_ended(entry, at_ms)
            case log.CallFinished():
                self._on_closed(entry, at_ms)
            case log.ProgressChecked():
                self._on_assessed(entry, at_ms)
            case log.JobSubmitted():
                self._hear(entry.prompt)
                self.standing = list(entry.standing)
                self.writes_to_review = set(entry.writes_to_review)
                # A child's wait for its first round is part of its parent's time.
                self.ticking_since_ms = at_ms if entry.ancestors else None
            case log.RunStarted():
                self.terms, self.limits, self.versions = entry, entry.limits, entry.versions
            case log.TakenOver():
                self.streaks.takeovers += 1
                self.streaks.crashes_alone += self.isolated
            case log.Isolated():
                self.isolated = True
            case log.InstructionAdded():
                self._hear(entry.text, from_person=entry.by == "person")
                self.harness_said = entry.text if entry.by == "harness" else self.harness_said
            case log.MessageReceived():
                self._on_heard(entry)
            case log.Compacted():
                self._on_compacted(entry)
            case log.SummaryReceived():
                self.meter.settle_ask("model", entry.bill.cost_micros, entry.bill.usage)
                self.streaks.summary_tried = True
            case log.ModelFailed():
                self._on_ask_failed(entry)
            case log.OutageStarted():
                self.streaks.outage_since_ms = at_ms
            case log.ModelRuledOut():
                self.streaks.ruled_out.add(entry.origin)
                self.streaks.failed_asks = 0
            case log.AttemptStopped():
                self.left_running.pop(entry.action_id).running_on = None
            case log.ChildRequested():
                self._on_delegated(entry, at_ms)
            case log.ChildFinished():
                self._on_rejoined(entry, at_ms)
            case log.ToolsListed():
                self.listings[entry.source] = entry
            case log.ListingFailed():
                self.streaks.failed_listings += 1
                self.errors.append(f"{entry.source}: {entry.error}")
            case log.CallReconciled():
                self.actions[entry.action_id].on_reconciled(entry)
            case log.AnswerChecked():
                self._on_answered(entry)
            case log.Stop():
                self.stop = entry
            case log.RunEnded():
                self._on_ended(entry, at_ms)
            case log.HandoffClaimed():
                self.claimed_by = None if entry.released else entry.by
            case log.CallApproved():
                self._on_approved(entry)
            case log.HandoffResolved():
                self._on_resolved(entry)
            case log.Imported():
                self._stop_the_clock(entry.copied_at_ms)
            case log.Inherited():
                self.inheriting_from = entry.source
            case log.Forked():
                self._on_forked(entry)
            case log.Restored():
                self._on_restored()
            case log.Resumed():
                self._on_resumed(entry)
            case _:
                assert_never(entry)

    def _hear(self, text: str, from_person: bool = False) -> None:
        if from_person:
            self.last_request_place = len(self.timeline)
        self.timeline.append(UserText(text=text))

    def _on_heard(self, entry: log.MessageReceived) -> None:
        self._hear(entry.text, from_person=True)
        self.messages.append(entry.text)
        # If nothing was missing before the message, `done_when` cannot tell when it is dealt with.
        self.owes = "answer" if self.missing == () else "turn"
        self.streaks.turns_without_calls, self.streaks.gain_round = 0, self.rounds
        self.repetition.note_news()

    def _on_compacted(self, entry: log.Compacted) -> None:
        before, self.layout = self.layout, entry
        unsent = {action.id for action in self.latest_actions}
        caps_before = before.caps if before else {}
        recut = {id for id, cap in entry.caps.items() if caps_before.get(id) != cap}
        if entry.level > 1 or not recut <= unsent:
            self.edited_through, self.meter.counted = self.rounds, None

    def _on_asked(self, entry: log.ModelRequested) -> None:
        self.meter.on_asked(entry)
        if not entry.summary:
            if self.tools_digest not in (None, entry.size.tools_digest):
                self.edited_through = self.rounds
            self.tools_digest = entry.size.tools_digest

    def _on_ask_failed(self, entry: log.ModelFailed) -> None:
        asked = self.meter.settle_ask("retry", entry.cost_micros, entry.usage)
        self.errors.append(f"model: {entry.message}")
        self.streaks.failed_asks += entry.trouble == "unavailable"
        if asked.summary:
            self.streaks.summary_tried |= entry.trouble in ("overflow", "refused")
        elif entry.trouble == "overflow":
            self.streaks.overflows += 1
            self.estimates.setdefault(asked.origin, Estimate()).refused_chars = asked.size.chars

    def _on_billed(self, bill: log.Bill) -> None:
        asked = self.meter.settle_ask("model", bill.cost_micros, bill.usage)
        self.model_turns += 1
        if bill.counted:
            self.meter.counted = asked, bill.usage
            tokens = bill.usage.input_tokens - sum(f.token_estimate for f in self.job.attachments)
            self.estimates.setdefault(asked.origin, Estimate()).observe(asked.size.chars, tokens)

    def _on_moved(self, entry: log.StateChanged, at_ms: int) -> None:
        self.state = entry.target
        self.isolated &= entry.target in ("deciding", "executing")
        self.streaks.waits += entry.target == "waiting"
        if self.ticking_since_ms is None and entry.source == "ready" and not self.delegations:
            self.ticking_since_ms = at_ms

    def _on_replied(self, entry: log.ModelResponded) -> None:
        turn, round, streaks = entry.turn, entry.round, self.streaks
        if entry.bill:
            self._on_billed(entry.bill)
        self.rounds, self.assessed, self.answered = round, False, None
        actions = []
        for position, call in enumerate(turn.calls, 1):
            id = action_id(round, position)
            key = f"{self.inheriting_from or self.id}-{id}"
            actions.append(ActionState(id, round, key, call, call.arguments))
            self.actions[id] = actions[-1]
            if call.sealed:
                self.sealed.append(call.sealed)
        self.ledger += actions
        step = TurnState(turn, tuple(actions), round, len(self.timeline), entry.only, entry.draft)
        self.step, self.latest_actions = step, step.actions
        self.steps.append(step)
        self.timeline.append(step)

        if self.owes == "turn" or not actions:
            self.owes = None
        self.harness_said = None
        streaks.turns_without_calls = (
            0 if actions or entry.draft else streaks.turns_without_calls + 1
        )
        streaks.failed_asks = streaks.overflows = streaks.waits = 0
        streaks.outage_since_ms, streaks.summary_tried = None, False

    def _on_judged(self, entry: log.CallValidated) -> None:
        action = self.actions[entry.action_id]
        action.fingerprint, action.cleared = entry.fingerprint, entry.verdict == "allow"
        action.judged_by = self.steps[-1].judged_by = entry.agent_version
        self.steps[-1].fingerprints.add(entry.fingerprint)
        if entry.arguments is not None:
            action.arguments = entry.arguments
        action.shown = entry.shown or action.shown
        if entry.verdict == "review":
            action.status, action.preview = "awaiting_review", entry.preview
            action.review_reason, action.approved = entry.why, False
        elif entry.verdict == "inherit":
            action.effect, made = "unsafe", self.standing_write(action, entry.fingerprint)
            if made and made.status == "succeeded":  # one that is unknown stands for good
                self.standing.remove(made)
        self.streaks.denials += entry.verdict == "deny"
        if entry.polls:
            self.streaks.gain_round = self.rounds

    def _on_attempted(self, entry: log.AttemptStarted, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        action.on_attempted(entry, at_ms)
        self.meter.hold(entry.hold_micros)
        self.calls[action.tool] += action.attempts == 1

    def _on_delegated(self, entry: log.ChildRequested, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        action.delegated, action.effect = True, "idempotent"
        action.attempts, action.started_at_ms = 1, at_ms
        self.calls[action.tool] += 1
        self.children += 1
        self._stop_the_clock(at_ms)
        self.used_before_children_ms = self.used_ms

    def _on_rejoined(self, entry: log.ChildFinished, at_ms: int) -> None:
        self.meter.on_rejoined(entry)
        if entry.running_on:
            self.left_running[entry.action_id] = action = self.actions[entry.action_id]
            action.running_on, action.outcome_at_ms = entry.running_on, at_ms
        # Children ran side by side, and their own clocks left out any time with a person.
        self.used_ms = max(self.used_ms, self.used_before_children_ms + entry.used_ms)
        self.ticking_since_ms = at_ms

    def _stop_the_clock(self, at_ms: int) -> None:
        if self.ticking_since_ms is not None:
            self.used_ms += max(0, at_ms - self.ticking_since_ms)
        self.ticking_since_ms = None

    def _on_attempt_ended(self, entry: log.AttemptEnded, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        held, first = action.hold_micros or 0, action.attempts == 1
        withdrawn = entry.outcome == "withdrawn"
        self.meter.settle(held, "tool" if first else "retry", 0 if withdrawn else held)
        self.calls[action.tool] -= withdrawn and first
        action.on_attempt_ended(entry, at_ms)
        if entry.running_on:
            self.left_running[action.id] = action
        if entry.error:
            self.errors.append(f"{action.tool}: {entry.error}")

    def _on_closed(self, entry: log.CallFinished, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        if entry.error and not action.attempts and entry.status != "cancelled":
            self.errors.append(f"{action.tool}: {entry.error}")
        action.on_closed(entry)
        self.assessed = False
        if entry.status == "succeeded":
            self.streaks.tool_errors = 0
            self.successes[action.tool] += 1
        if action.effect not in (None, "read"):
            self.repetition.note_write(action.fingerprint, entry.status)
        self.streaks.tool_errors += entry.status in ("failed", "blocked")
        if action.fingerprint and entry.status in ("succeeded", "failed", "blocked"):
            result = digest([entry.result, entry.error])
            self.repetition.note_result(action.fingerprint, result, at_ms)

    def _on_answered(self, entry: log.AnswerChecked) -> None:
        assert self.step is not None
        self.answered = entry
        if entry.fault is None and not self.step.draft:
            self.output = entry.output if entry.typed else self.step.turn.answer

    def _on_assessed(self, entry: log.ProgressChecked, at_ms: int) -> None:
        self.assessed, self.checkpoint = True, Mark(self.rounds, self.version + 1, at_ms)
        self.streaks.takeovers = self.streaks.crashes_alone = 0
        self.covered.update(entry.covered)
        for item in entry.uncovered:
            del self.covered[item]
        if entry.missing is not None:
            self.missing = entry.missing
        # Evidence that was lost and found again is no gain, so flapping cannot hide a stall.
        evidence = set(map(digest, entry.covered.items()))
        if not evidence <= self.evidence_seen:
            self.evidence_seen |= evidence
            self.streaks.gain_round = self.rounds

    def _on_ended(self, entry: log.RunEnded, at_ms: int) -> None:
        self._stop_the_clock(at_ms)
        self.stop = self.resolved = self.claimed_by = None
        self.ending, self.ended_at_ms = entry, at_ms
        self.endings += 1

    def _on_resolved(self, entry: log.HandoffResolved) -> None:
        self.resolved = entry if entry.closes_handoff else None
        for action in self.unknown_actions:
            action.waived = entry.resolution == "close"

    def _on_approved(self, entry: log.CallApproved) -> None:
        action = self.actions[entry.action_id]
        action.status, action.approved = "planned", True
        if entry.arguments not in (None, action.arguments):
            action.arguments, action.shown = entry.arguments or {}, None

    def _on_restored(self) -> None:
        self.writes_to_review.add(EVERY_WRITE)
        for action in self.open_actions:
            action.approved = False
            under_way = action.in_flight or action.in_doubt or action.delegated
            if action.status == "planned" and not under_way:
                action.start_over()

    def _on_forked(self, entry: log.Forked) -> None:
        self.inheriting_from, self.standing = entry.run_id, list(entry.standing)
        self.writes_to_review.update(entry.writes_to_review)
        self.meter, self.streaks = Meter(), Streaks(gain_round=self.rounds)
        self.rounds_before = self.edited_through = self.rounds
        self.used_ms, self.ticking_since_ms = 0, None
        self.repetition.note_news()

    def _on_resumed(self, entry: log.Resumed) -> None:
        # An answer that only waited for a thread to end still stands.
        if entry.afresh or not (self.ending and self.ending.limit_hit == "still_running"):
            self.answered = None
        self.ending = self.resolved = None
        self.limits = entry.limits or self.limits
        self.streaks = Streaks(gain_round=self.rounds)
        for action in self.open_actions:
            action.cleared = False  # the policy may have changed meanwhile
        if entry.afresh:
            self.rounds_before, self.used_ms, self.output = self.rounds, 0, None
            self.assessed, self.children = True, 0
        self.repetition.note_news()
        for id in entry.retry:
            self.actions[id].start_over()
        if entry.allow is not None:
            action = self.actions[entry.allow]
            action.status, action.error, action.allowed_by_person = "planned", None, True
