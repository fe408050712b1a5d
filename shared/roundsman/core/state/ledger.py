"""The effect ledger: each call that a model proposed, and what is known of it."""

from collections import Counter
from dataclasses import dataclass, field

from roundsman.core.log import AttemptEnded, AttemptStarted, CallFinished, CallReconciled, Outcome
from roundsman.core.log.states import Effect, Status
from roundsman.core.log.transcript import ToolCall, ToolResult
from roundsman.core.values import Json, as_text, digest

MAY_HAVE_LANDED: tuple[Outcome, ...] = ("raised", "timed_out", "lost")


def action_id(round: int, position: int) -> str:
    return f"{round}-{position}"


@dataclass(slots=True)
class ActionState:
    id: str
    round: int
    idempotency_key: str
    call: ToolCall
    arguments: dict[str, Json]
    """The call's own, with its defaults once it has gone to a person, who may edit them."""
    status: Status = "planned"
    result: Json = None
    error: str | None = None
    told: ToolResult | None = None

    cleared: bool = False
    """It was judged, and may run without being judged again."""
    approved: bool = False
    allowed_by_person: bool = False
    fingerprint: str | None = None
    judged_by: str | None = None
    """The version of the agent that gave its last verdict."""
    shown: str | None = None
    """A digest of the values that a person was shown, unless they edited them."""
    review_reason: str | None = None
    preview: str | None = None

    effect: Effect | None = None
    contained: bool = False
    timeout_s: float | None = None
    delegated: bool = False
    attempts: int = 0
    earlier_attempts: int = 0
    """Those made before a person had the call start over."""
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    """Of the attempts since then."""
    started_at_ms: int | None = None
    hold_micros: int | None = None
    """Set while an attempt is in flight."""
    outcome: Outcome | None = None
    outcome_at_ms: int = 0
    in_doubt: bool = False
    """An attempt may have changed the world."""
    may_still_act: bool = False
    """An attempt was not seen to end, so "it has not happened" settles nothing."""
    running_on: str | None = None
    """The worker on which its last attempt may still be running."""
    reconciled: bool = False
    waived: bool = False
    """Its handoff was closed with its effect still unknown."""

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def child_id(self) -> str:
        """It follows from the call, so starting a child again starts nothing."""
        return f"run_{digest(self.idempotency_key)[:20]}"

    @property
    def wording(self) -> str | None:
        """Names the call as it was written, so unlike its fingerprint it outlasts a deploy."""
        return None if self.call.sealed else digest([self.tool, self.call.arguments])

    @property
    def in_flight(self) -> bool:
        return self.hold_micros is not None

    @property
    def tries(self) -> int:
        """The attempts that count against its retries."""
        return self.attempts - self.earlier_attempts

    @property
    def is_open(self) -> bool:
        return self.status in ("planned", "awaiting_review")

    def closed(
        self, status: Status, *, result: Json = None, error: str | None = None
    ) -> CallFinished:
        return CallFinished(
            action_id=self.id, tool=self.tool, status=status, result=result, error=error
        )

    def on_attempted(self, entry: AttemptStarted, at_ms: int) -> None:
        self.effect, self.hold_micros = entry.effect, entry.hold_micros
        self.contained, self.timeout_s = entry.contained, entry.timeout_s
        self.attempts += 1
        self.reconciled = False
        if self.attempts == 1:
            self.started_at_ms = at_ms

    def on_attempt_ended(self, entry: AttemptEnded, at_ms: int) -> None:
        self.hold_micros = None
        if entry.outcome == "withdrawn":
            self.attempts -= 1
            self.started_at_ms = self.started_at_ms if self.attempts else None
            return
        self.outcome, self.outcome_at_ms, self.error = entry.outcome, at_ms, entry.error
        self.outcomes[entry.outcome] += 1
        self.in_doubt |= self.effect != "read" and entry.outcome in MAY_HAVE_LANDED
        self.may_still_act |= entry.may_still_act
        self.running_on = entry.running_on

    def start_over(self) -> None:
        """Have it judged again, and give it all its retries."""
        self.status, self.cleared, self.error, self.outcome = "planned", False, None, None
        self.earlier_attempts, self.outcomes = self.attempts, Counter()

    def on_reconciled(self, entry: CallReconciled) -> None:
        self.reconciled = True
        # "It has not happened" says nothing of an attempt that is still under way.
        if entry.finding == "not_happened" and not self.may_still_act:
            self.in_doubt = False

    def on_closed(self, entry: CallFinished) -> None:
        self.result, self.error, self.status = entry.result, entry.error, entry.status
        failed = entry.status != "succeeded"
        text = (entry.error or entry.status) if failed else as_text(entry.result)
        if entry.status == "unknown":
            text = f"Nobody knows whether this call took effect, so do not make it again. {text}"
        self.told = ToolResult(call_id=self.call.id, text=text, is_error=failed)
