"""What is known of a run at one point of its log, and what follows from that."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal

from roundsman.core import log
from roundsman.core.estimates import Estimate
from roundsman.core.ledger import ActionState
from roundsman.core.limits import Limits
from roundsman.core.manifest import Versions
from roundsman.core.meter import Meter
from roundsman.core.money import cap_in_micros
from roundsman.core.repetition import Repetition
from roundsman.core.states import State, check_move
from roundsman.core.transcript import Turn, UserText
from roundsman.core.values import Json

ERRORS_KEPT = 5
EVERY_WRITE = "*"


@dataclass(slots=True)
class Step:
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
    job: log.Submitted
    limits: Limits
    versions: Versions
    checkpoint: Mark
    version: int = 0
    """How many records have been written. The entry being applied belongs to the next."""
    state: State = "ready"
    terms: log.Started | None = None

    rounds: int = 0
    timeline: list[UserText | Step] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    step: Step | None = None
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
    listings: dict[str, log.Listed] = field(default_factory=dict)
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
    standing: list[log.Standing] = field(default_factory=list)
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

    answered: log.Answered | None = None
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
    ending: log.Ended | None = None
    ended_at_ms: int = 0
    endings: int = 0
    claimed_by: str | None = None
    resolved: log.Resolved | None = None
    """What closed the handoff of this ending."""

    def standing_write(self, action: ActionState, fingerprint: str | None) -> log.Standing | None:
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

    def moved(self, target: State, why: str) -> log.Moved:
        check_move(self.state, target)
        spent = self.meter.spent_micros
        return log.Moved(source=self.state, target=target, why=why, spent_micros=spent)
