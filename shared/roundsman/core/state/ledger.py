"""The ledger: each tool call that the model proposed, and what is known of its effect."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from roundsman.core import log
from roundsman.core.log.loops import CallsRequested
from roundsman.core.log.states import Effect, Status
from roundsman.core.log.transcript import File, ToolCall, ToolResult
from roundsman.core.state.repetition import Repetition
from roundsman.core.values import Json, as_text, digest

MAY_HAVE_TAKEN_EFFECT: tuple[log.Outcome, ...] = ("raised", "timed_out", "lost")
EVERY_WRITE = "*"


def action_id(round: int, position: int) -> str:
    return f"{round}-{position}"


@dataclass(slots=True)
class ActionState:
    """One tool call, from the model's proposal to its result."""

    id: str
    round: int
    idempotency_key: str
    call: ToolCall
    arguments: dict[str, Json]
    """The call's own. Once it has gone to a person, they include its defaults and any edit."""
    status: Status = "planned"
    result: Json = None
    error: str | None = None
    tool_result: ToolResult | None = None
    """The result or error, as the model is given it."""

    # Validation
    allowed: bool = False
    """It has passed validation, and may run without being validated again."""
    fingerprint: str | None = None
    """Equal for calls that mean the same to their tool."""
    validated_by: str | None = None
    """The version of the agent that gave its last verdict."""
    no_such_tool: bool = False

    # Review
    flagged: bool = False
    """Its framework wants a person to approve it."""
    review_reason: str | None = None
    preview: str | None = None
    shown_digest: str | None = None
    """A digest of the values that a person was shown, unless they edited them."""
    approved: bool = False
    rejected: bool = False
    denial_overridden: bool = False
    waived: bool = False
    """Its handoff was closed with its effect still unknown."""

    # Attempts
    effect: Effect | None = None
    contained: bool = False
    timeout_s: float | None = None
    delegated: bool = False
    attempts: int = 0
    earlier_attempts: int = 0
    """Those made before a person had the call start over."""
    outcomes: Counter[log.Outcome] = field(default_factory=Counter)
    """How the attempts since then ended."""
    started_at_ms: int | None = None
    hold_micros: int | None = None
    """Set while an attempt is in flight."""
    outcome: log.Outcome | None = None
    outcome_at_ms: int = 0
    error_kind: log.ErrorKind | None = None
    in_doubt: bool = False
    """An attempt may have taken effect."""
    end_unseen: bool = False
    """An attempt was not seen to end, so "it has not happened" settles nothing."""
    running_on: str | None = None
    """The worker on which its last attempt may still be running."""
    reconciled: bool = False
    wait: log.WaitOpened | None = None
    """What its tool returned, if that was a wait. Unless it is a task, it has had its effect."""
    is_passed: bool = False
    """Its framework has had its outcome, and has gone on to other calls of the turn."""

    @property
    def tool(self) -> str:
        return self.call.name

    @property
    def child_id(self) -> str:
        """The id of its sub-agent's run. It follows from the call, so no child starts twice."""
        return f"run_{digest(self.idempotency_key)[:20]}"

    @property
    def wording(self) -> str | None:
        """A digest of the call as it was written. Unlike its fingerprint, it outlasts a deploy."""
        return None if self.call.sealed else digest([self.tool, self.call.arguments])

    @property
    def in_flight(self) -> bool:
        return self.hold_micros is not None

    @property
    def is_write(self) -> bool:
        return self.effect not in (None, "read")

    @property
    def tries(self) -> int:
        """The attempts that count against its retries."""
        return self.attempts - self.earlier_attempts

    @property
    def waits_for_task(self) -> bool:
        return self.wait is not None and self.wait.task_id is not None

    @property
    def is_open(self) -> bool:
        return self.status in ("planned", "awaiting_review", "waiting")

    def finished(
        self,
        status: Status,
        *,
        result: Json = None,
        error: str | None = None,
        files: tuple[File, ...] = (),
        rejected: bool = False,
    ) -> log.CallFinished:
        """The entry that gives this call its final status."""
        outcome = {"result": result, "error": error, "files": files, "rejected": rejected}
        return log.CallFinished(action_id=self.id, tool=self.tool, status=status, **outcome)

    def start_over(self) -> None:
        """Have it validated again, and give it all its retries."""
        self.status, self.allowed, self.error, self.outcome = "planned", False, None, None
        self.earlier_attempts, self.outcomes, self.wait = self.attempts, Counter(), None


@dataclass(slots=True)
class Ledger:
    key_prefix: str
    """The run id in new idempotency keys. For the rounds that a fork copied, it is the source's."""
    inherited_writes: list[log.InheritedWrite]
    writes_to_review: set[str]
    """Tools whose calls may have been made before, unseen or in other words; or `EVERY_WRITE`."""
    actions: list[ActionState] = field(default_factory=list)
    by_id: dict[str, ActionState] = field(default_factory=dict)
    latest: tuple[ActionState, ...] = ()
    """The calls of the last turn. Only these can be open."""
    in_flight: list[ActionState] = field(default_factory=list)
    """The calls with an attempt under way. It is read for each call, so it is not searched for."""
    left_running: dict[str, ActionState] = field(default_factory=dict)
    """The writes that have an attempt which may still be running."""
    calls: Counter[str] = field(default_factory=Counter)
    """How many calls of each tool have begun."""
    successes: Counter[str] = field(default_factory=Counter)
    children: int = 0
    sealed: list[str] = field(default_factory=list)
    """The encrypted secret arguments of every call that has some."""
    repetition: Repetition = field(default_factory=Repetition)

    @property
    def open(self) -> list[ActionState]:
        return [action for action in self.latest if action.is_open]

    @property
    def delegations(self) -> list[ActionState]:
        """The calls that wait for a sub-agent's run."""
        return [action for action in self.latest if action.delegated and action.is_open]

    @property
    def waits(self) -> list[log.WaitOpened]:
        """The open waits, in the order of their calls."""
        return [a.wait for a in self.latest if a.wait and a.status == "waiting"]

    @property
    def unknown(self) -> list[ActionState]:
        """The writes that a person has yet to settle."""
        return [a for a in self.latest if a.status == "unknown" and not a.waived]

    @property
    def restored(self) -> bool:
        return EVERY_WRITE in self.writes_to_review

    def inherited(self, action: ActionState, fingerprint: str | None) -> log.InheritedWrite | None:
        """The equal write that the source of this fork has already made, if there is one."""
        if not self.inherited_writes:
            return None
        names = {fingerprint, action.wording} - {None}
        return next((w for w in self.inherited_writes if names & {w.fingerprint, w.wording}), None)

    def repeats_partial_write(self, action: ActionState) -> bool:
        """Whether the last write before it was this same call, and may have been done in part."""
        last = next((a for a in reversed(self.actions) if a.is_write and a is not action), None)
        if last is None or last.fingerprint != action.fingerprint:
            return False
        return last.status == "failed" and last.error_kind == "partly_done"

    def on_responded(self, entry: log.ModelResponded) -> None:
        calls = entry.turn.calls
        self.latest = () if entry.scope else self._add(calls, entry.round, 1)
        self.sealed += (call.sealed for call in calls if call.sealed)

    def on_calls_requested(self, entry: CallsRequested) -> None:
        for earlier in self.latest:
            earlier.is_passed = True
            # If its tool only asked for approval, what follows is no repeat, and no second call.
            has_asked = earlier.call.id in entry.flagged and earlier.status == "failed"
            if has_asked and earlier.attempts and earlier.fingerprint:
                self.calls[earlier.tool] -= 1
                earlier.fingerprint = None
        for action in self._add(entry.calls, entry.round, entry.first):
            action.flagged = action.call.id in entry.flagged
            self.latest += (action,)
            if action.call.sealed and action.call.sealed not in self.sealed:
                self.sealed.append(action.call.sealed)

    def _add(self, calls: Iterable[ToolCall], round: int, first: int) -> tuple[ActionState, ...]:
        before = len(self.actions)
        for position, call in enumerate(calls, first):
            id = action_id(round, position)
            key = f"{self.key_prefix}-{id}"
            self.by_id[id] = ActionState(id, round, key, call, call.arguments)
            self.actions.append(self.by_id[id])
        return tuple(self.actions[before:])

    def on_validated(self, entry: log.CallValidated) -> None:
        action = self.by_id[entry.action_id]
        action.fingerprint, action.allowed = entry.fingerprint, entry.verdict == "allow"
        action.validated_by, action.no_such_tool = entry.agent_version, entry.no_such_tool
        action.shown_digest = entry.shown or action.shown_digest
        if entry.arguments is not None:
            action.arguments = entry.arguments
        if entry.verdict == "review":
            action.status, action.preview = "awaiting_review", entry.preview
            action.review_reason, action.approved = entry.why, False
        elif entry.verdict == "inherit":
            action.effect, write = "unsafe", self.inherited(action, entry.fingerprint)
            if write and write.status == "succeeded":  # one that is unknown stands for good
                self.inherited_writes.remove(write)

    def on_attempt_started(self, entry: log.AttemptStarted, at_ms: int) -> None:
        action = self.by_id[entry.action_id]
        action.effect, action.contained = entry.effect, entry.contained
        action.hold_micros, action.timeout_s = entry.hold_micros, entry.timeout_s
        action.reconciled = False
        self.in_flight = [*self.in_flight, action]
        action.attempts += 1
        if action.attempts == 1:
            action.started_at_ms = at_ms
            self.calls[action.tool] += 1

    def on_attempt_ended(self, entry: log.AttemptEnded, at_ms: int) -> None:
        action = self.by_id[entry.action_id]
        action.hold_micros = None
        self.in_flight = [other for other in self.in_flight if other is not action]
        if entry.outcome == "withdrawn":
            action.attempts -= 1
            if not action.attempts:
                action.started_at_ms = None
                self.calls[action.tool] -= 1
            return
        if action.waits_for_task:
            action.status, action.wait = "planned", None
        action.outcome, action.outcome_at_ms, action.error = entry.outcome, at_ms, entry.error
        action.outcomes[entry.outcome] += 1
        action.in_doubt |= action.is_write and entry.outcome in MAY_HAVE_TAKEN_EFFECT
        action.end_unseen |= entry.may_still_act
        action.running_on, action.error_kind = entry.running_on, entry.error_kind
        if entry.running_on:
            self.left_running[action.id] = action

    def on_reconciled(self, entry: log.CallReconciled) -> None:
        action = self.by_id[entry.action_id]
        action.reconciled = True
        if entry.finding == "not_happened" and not action.end_unseen:
            action.in_doubt = False

    def on_wait_opened(self, entry: log.WaitOpened) -> None:
        action = self.by_id[entry.action_id]
        action.status, action.wait = "waiting", entry
        if action.is_write and not action.waits_for_task:
            action.in_doubt = False
            self.repetition.note_write(action.fingerprint, "succeeded")

    def on_child_requested(self, entry: log.ChildRequested, at_ms: int) -> None:
        action = self.by_id[entry.action_id]
        action.delegated, action.effect = True, "idempotent"
        action.attempts, action.started_at_ms = 1, at_ms
        self.calls[action.tool] += 1
        self.children += 1

    def on_child_finished(self, entry: log.ChildFinished, at_ms: int) -> None:
        if entry.running_on:
            self.left_running[entry.action_id] = action = self.by_id[entry.action_id]
            action.running_on, action.outcome_at_ms = entry.running_on, at_ms

    def on_finished(self, entry: log.CallFinished, at_ms: int) -> None:
        action, failed = self.by_id[entry.action_id], entry.status != "succeeded"
        action.result, action.error, action.status = entry.result, entry.error, entry.status
        action.rejected = entry.rejected
        if action.waits_for_task:  # from here on, it is like any call that ran in a worker
            action.wait = None
        text = (entry.error or entry.status) if failed else as_text(entry.result)
        if entry.status == "unknown":
            text = f"Nobody knows whether this call took effect, so do not make it again. {text}"
        action.tool_result = ToolResult(
            call_id=action.call.id, text=text, is_error=failed, files=entry.files
        )
        if not failed:
            self.successes[action.tool] += 1
        if action.is_write and not action.wait:
            self.repetition.note_write(action.fingerprint, entry.status)
        if action.wait and not failed:
            self.repetition.note_news()  # even an equal answer is a new one
        elif action.fingerprint and entry.status in ("succeeded", "failed", "blocked"):
            result = digest([entry.result, entry.error])
            self.repetition.note_result(action.fingerprint, result, at_ms)

    def on_approved(self, entry: log.CallApproved) -> None:
        action = self.by_id[entry.action_id]
        action.status, action.approved = "planned", True
        if entry.arguments not in (None, action.arguments):
            action.arguments, action.shown_digest = entry.arguments or {}, None

    def on_resolved(self, entry: log.HandoffResolved) -> None:
        for action in self.unknown:
            action.waived = entry.resolution == "close"

    def on_resumed(self, entry: log.Resumed) -> None:
        self.repetition.note_news()
        for action in self.open:
            action.allowed = False  # the policy may have changed meanwhile
        for id in entry.retry:
            self.by_id[id].start_over()
        if entry.allow is not None:
            action = self.by_id[entry.allow]
            action.status, action.error, action.denial_overridden = "planned", None, True
        if entry.afresh:
            self.children = 0

    def on_forked(self, entry: log.Forked) -> None:
        self.key_prefix, self.inherited_writes = entry.run_id, list(entry.standing)
        self.writes_to_review.update(entry.writes_to_review)
        self.repetition.note_news()

    def on_restored(self) -> None:
        self.writes_to_review.add(EVERY_WRITE)
        for action in self.open:
            action.approved = False
            under_way = action.in_flight or action.in_doubt or action.delegated
            if action.status == "planned" and not under_way:
                action.start_over()
