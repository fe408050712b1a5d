"""A run's state, and how each entry of its log changes it."""

from collections import deque
from collections.abc import Iterable
from typing import Self, assert_never

from roundsman.core import log
from roundsman.core.limits import Limits
from roundsman.core.log import loops
from roundsman.core.log.states import State, check_move
from roundsman.core.state.budget import Budget
from roundsman.core.state.conversation import Conversation
from roundsman.core.state.hosting import Hosting
from roundsman.core.state.ledger import Ledger
from roundsman.core.state.progress import Failure, Mark, ProgressState, Streaks

FAILURES_KEPT = 5


class Run:
    """A run at one point of its log. Only `apply` changes it."""

    def __init__(self, job: log.JobSubmitted, submitted_ms: int) -> None:
        self.job, self.id, self.versions = job, job.run_id, job.versions
        self.start: log.RunStarted | None = None
        """The instructions, models and limits that the run began with."""
        self.version = 0
        """How many records have been committed. An entry being applied belongs to the next."""
        self.state: State = "waiting" if (job.start_at_ms or 0) > submitted_ms else "ready"
        self.isolated = False
        self.is_put_off = False
        """It is in a batch, and waits briefly for money or a rate limit, with its clock stopped."""
        self.uncounted_rounds = 0
        """The rounds before a message reopened the run, or before it was forked."""

        # A child's wait for its first round is part of its parent's time.
        self.budget = Budget(job.limits, clock_started_ms=submitted_ms if job.ancestors else None)
        self.ledger = Ledger(job.run_id, list(job.standing), set(job.writes_to_review))
        self.conversation = Conversation.of(job)
        self.progress = ProgressState(Mark(0, 1, submitted_ms))
        self.streaks = Streaks()
        self.hosting = Hosting()
        self.failures: deque[Failure] = deque(maxlen=FAILURES_KEPT)

        self.stop: log.Stop | None = None
        self.ending: log.RunEnded | None = None
        self.ended_at_ms = self.endings = 0
        self.claimed_by: str | None = None
        self.resolved: log.HandoffResolved | None = None
        """What closed the handoff of this ending."""

    @classmethod
    def begin(cls, first: log.Record) -> Self:
        """The run before any entry is applied."""
        at_ms, job = first.entries[0]
        assert isinstance(job, log.JobSubmitted)
        return cls(job, at_ms)

    @property
    def limits(self) -> Limits:
        return self.budget.limits

    @property
    def rounds(self) -> int:
        return len(self.conversation.turns)

    @property
    def rounds_left(self) -> int:
        return self.limits.max_rounds - self.rounds + self.uncounted_rounds

    @property
    def needs_turn(self) -> bool:
        return self.progress.checked and not self.ledger.open

    @property
    def handoff_open(self) -> bool:
        return self.ending is not None and self.ending.handoff and self.resolved is None

    def changed_to(self, target: State, why: str, stops_clock: bool = False) -> log.StateChanged:
        """The entry for a legal change of state."""
        check_move(self.state, target)
        spent = self.budget.spent_micros
        return log.StateChanged(
            source=self.state, target=target, why=why, spent_micros=spent, stops_clock=stops_clock
        )

    def replay(self, records: Iterable[log.Record]) -> None:
        for record in records:
            for at_ms, entry in record.entries:
                self.apply(entry, at_ms)
            self.version += 1

    def apply(self, entry: log.Entry, at_ms: int) -> None:
        budget, ledger, streaks = self.budget, self.ledger, self.streaks
        conversation = self.conversation
        match entry:
            # Every round has these, so they come first.
            case log.StateChanged():
                self._on_state_changed(entry, at_ms)
            case log.ModelRequested():
                budget.on_model_requested(entry)
                conversation.on_requested(entry)
            case log.RequestSent():
                conversation.trail.append(entry)
            case log.ModelResponded():
                self._on_responded(entry)
            case log.CallValidated():
                ledger.on_validated(entry)
                conversation.on_validated(entry)
                streaks.on_validated(entry, self.rounds)
            case log.AttemptStarted():
                ledger.on_attempt_started(entry, at_ms)
                budget.held_micros += entry.hold_micros
            case log.AttemptEnded():
                self._on_attempt_ended(entry, at_ms)
            case log.CallFinished():
                self._on_call_finished(entry, at_ms)
            case log.ProgressChecked():
                streaks.takeovers = streaks.crashes_alone = 0
                if self.progress.on_checked(entry, Mark(self.rounds, self.version + 1, at_ms)):
                    streaks.last_gain_round = self.rounds

            # The job and its workers
            case log.JobSubmitted():
                pass  # the run was made from it
            case log.RunStarted():
                self.start, budget.limits, self.versions = entry, entry.limits, entry.versions
                conversation.trail.append(entry.instructions)
            case log.TakenOver():
                streaks.takeovers += 1
                streaks.crashes_alone += self.isolated
            case log.Isolated():
                self.isolated = True

            # The conversation
            case log.MessageReceived():
                conversation.on_message(entry, was_complete=self.progress.missing == ())
                streaks.turns_without_calls, streaks.last_gain_round = 0, self.rounds
                ledger.repetition.note_news()
                self.hosting.steps.append(entry)
            case log.InstructionAdded():
                conversation.on_instruction(entry)
                self.hosting.steps.append(entry)
            case log.ToolsListed():
                conversation.listings[entry.source] = entry
            case log.ListingFailed():
                streaks.failed_listings += 1
                self.failures.append(Failure(entry.source, entry.error))
            case log.Compacted():
                if conversation.on_compacted(entry):
                    budget.last_counted = None

            # Model calls
            case log.SummaryReceived():
                budget.settle_request("model", entry.bill.cost_micros, entry.bill.usage)
                streaks.summary_tried = True
            case log.ModelFailed():
                self._on_model_failed(entry)
            case log.ModelRuledOut():
                streaks.ruled_out.add(entry.origin)
                streaks.failed_requests = 0
            case log.OutageStarted():
                streaks.outage_since_ms = at_ms

            # Another framework's loop
            case loops.CallsRequested():
                ledger.on_calls_requested(entry)
                conversation.turns[-1].actions = ledger.latest
                self.hosting.steps.append(entry)
                self.progress.checked, streaks.turns_without_calls = False, 0
            case log.NestedCallAnswered():
                budget.settle_request("model", entry.bill.cost_micros, entry.bill.usage)
                conversation.model_turns += 1
                streaks.on_model_answered()
            case loops.StateSaved():
                self.hosting.on_saved(entry, ledger.by_id[entry.action_id].attempts)
            case loops.LoopAnswered():
                self.hosting.on_answered(entry)
                conversation.owes = "answer" if entry.is_late else None
                streaks.turns_without_calls += not entry.is_late
                self.progress.checked = False
            case loops.LoopPrompted():
                self.hosting.on_prompted(entry, len(ledger.actions))
                self.progress.answer = None

            # Tool calls
            case log.AttemptStopped():
                ledger.left_running.pop(entry.action_id).running_on = None
            case log.CallReconciled():
                ledger.on_reconciled(entry)
            case log.ChildRequested():
                ledger.on_child_requested(entry, at_ms)
                budget.on_child_requested(at_ms)
            case log.ChildFinished():
                ledger.on_child_finished(entry, at_ms)
                budget.on_child_finished(entry, at_ms)

            # Waits
            case log.WaitOpened():
                ledger.on_wait_opened(entry)
            case log.SignalReceived():
                pass  # the call's result follows

            # Endings
            case log.AnswerChecked():
                self.progress.on_answer(entry, conversation.last_turn)
            case log.Stop():
                self.stop = entry
            case log.RunEnded():
                budget.stop_clock(at_ms)
                self.stop = self.resolved = self.claimed_by = None
                self.ending, self.ended_at_ms = entry, at_ms
                self.endings += 1
                self.hosting.has_stopped |= entry.limit_hit in (loops.GUARDRAIL, loops.GAVE_UP)

            # What people do
            case log.HandoffClaimed():
                self.claimed_by = None if entry.released else entry.by
            case log.CallApproved():
                ledger.on_approved(entry)
            case log.HandoffResolved():
                self.resolved = entry if entry.closes_handoff else None
                ledger.on_resolved(entry)
            case log.Resumed():
                self._on_resumed(entry)
            case log.Imported():
                budget.stop_clock(entry.copied_at_ms)
            case log.Inherited():
                ledger.key_prefix = entry.source
            case log.Forked():
                ledger.on_forked(entry)
                self.budget, self.streaks = Budget(self.limits), Streaks(self.rounds)
                self.uncounted_rounds = conversation.edited_through = self.rounds
            case log.Restored():
                ledger.on_restored()
            case _:
                assert_never(entry)

    def _on_state_changed(self, entry: log.StateChanged, at_ms: int) -> None:
        self.state = entry.target
        self.isolated &= entry.target in ("deciding", "executing")
        self.streaks.waits += entry.target == "waiting"
        is_stopped = self.budget.clock_started_ms is None
        if is_stopped and entry.source == "ready" and not self.ledger.delegations:
            self.budget.clock_started_ms = at_ms
        if entry.stops_clock:
            self.budget.stop_clock(at_ms)
        self.is_put_off = entry.stops_clock and not self.ledger.waits

    def _on_responded(self, entry: log.ModelResponded) -> None:
        if bill := entry.bill:
            request = self.budget.settle_request("model", bill.cost_micros, bill.usage)
            if bill.counted:
                self.budget.last_counted = request, bill.usage
                in_files = sum(file.token_estimate for file in self.job.attachments)
                estimate = self.conversation.estimates[request.origin]
                estimate.observe(request.size.chars, bill.usage.input_tokens - in_files)
            elif entry.scope:  # the count before it may be of another conversation
                self.budget.last_counted = None
        self.ledger.on_responded(entry)
        self.conversation.on_responded(entry, self.ledger.latest)
        self.streaks.on_responded(entry)
        if entry.scope:
            self.hosting.on_responded(entry)
        self.progress.checked, self.progress.answer = False, None

    def _on_model_failed(self, entry: log.ModelFailed) -> None:
        request = self.budget.settle_request("retry", entry.cost_micros, entry.usage)
        self.streaks.on_model_failed(entry, request)
        self.failures.append(Failure("model", entry.message))
        estimate = self.conversation.estimates[request.origin]
        if entry.token_limit:
            estimate.token_limit = entry.token_limit
        elif entry.trouble == "overflow" and not request.summary:
            estimate.refused_chars = request.size.chars

    def _on_attempt_ended(self, entry: log.AttemptEnded, at_ms: int) -> None:
        action = self.ledger.by_id[entry.action_id]
        held = action.hold_micros or 0
        cost = 0 if entry.outcome == "withdrawn" else held
        self.budget.settle(held, "tool" if action.attempts == 1 else "retry", cost)
        self.ledger.on_attempt_ended(entry, at_ms)
        if entry.error:
            self.failures.append(Failure(action.tool, entry.error))

    def _on_call_finished(self, entry: log.CallFinished, at_ms: int) -> None:
        action = self.ledger.by_id[entry.action_id]
        if entry.error and not action.attempts and entry.status != "cancelled":
            self.failures.append(Failure(action.tool, entry.error))
        self.ledger.on_finished(entry, at_ms)
        assert action.tool_result is not None
        self.conversation.trail.append(action.tool_result)
        self.streaks.on_call_finished(entry, self.ledger.latest)
        self.progress.checked = False

    def _on_resumed(self, entry: log.Resumed) -> None:
        # An answer that only waited for a thread to end still stands.
        if entry.afresh or not (self.ending and self.ending.limit_hit == "still_running"):
            self.progress.answer = None
        self.ending = self.resolved = None
        self.budget.limits = entry.limits or self.limits
        self.streaks = Streaks(self.rounds)
        self.ledger.on_resumed(entry)
        if entry.afresh:
            self.uncounted_rounds, self.budget.used_ms = self.rounds, 0
            self.progress.checked, self.progress.output = True, None
            self.hosting.reopened_at = len(self.hosting.steps)
