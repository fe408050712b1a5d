"""How each entry of its log changes a run."""

from collections.abc import Iterable
from typing import Self, assert_never

from roundsman.core import log
from roundsman.core.estimates import Estimate
from roundsman.core.ledger import ActionState, action_id
from roundsman.core.meter import Meter
from roundsman.core.run_state import EVERY_WRITE, Mark, RunState, Step, Streaks
from roundsman.core.transcript import UserText
from roundsman.core.values import digest


class Run(RunState):
    __slots__ = ()

    @classmethod
    def begin(cls, first: log.Record) -> Self:
        """The run before any entry is applied."""
        at_ms, job = first.entries[0]
        assert isinstance(job, log.Submitted)
        return cls(job, job.limits, job.versions, Mark(0, 1, at_ms))

    def replay(self, records: Iterable[log.Record]) -> None:
        for record in records:
            for at_ms, entry in record.entries:
                self.apply(entry, at_ms)
            self.version += 1

    def apply(self, entry: log.Entry, at_ms: int) -> None:
        match entry:  # those of every round come first
            case log.Moved():
                self._on_moved(entry, at_ms)
            case log.Asked():
                self._on_asked(entry)
            case log.Replied():
                self._on_replied(entry)
            case log.Judged():
                self._on_judged(entry)
            case log.Attempted():
                self._on_attempted(entry, at_ms)
            case log.AttemptEnded():
                self._on_attempt_ended(entry, at_ms)
            case log.Closed():
                self._on_closed(entry, at_ms)
            case log.Assessed():
                self._on_assessed(entry, at_ms)
            case log.Submitted():
                self._hear(entry.prompt)
                self.standing = list(entry.standing)
                self.writes_to_review = set(entry.writes_to_review)
                # A child's wait for its first round is part of its parent's time.
                self.ticking_since_ms = at_ms if entry.ancestors else None
            case log.Started():
                self.terms, self.limits, self.versions = entry, entry.limits, entry.versions
            case log.TakenOver():
                self.streaks.takeovers += 1
                self.streaks.crashes_alone += self.isolated
            case log.Isolated():
                self.isolated = True
            case log.Told():
                self._hear(entry.text, from_person=entry.by == "person")
                self.harness_said = entry.text if entry.by == "harness" else self.harness_said
            case log.Heard():
                self._on_heard(entry)
            case log.Compacted():
                self._on_compacted(entry)
            case log.Summarised():
                self.meter.settle_ask("model", entry.bill.cost_micros, entry.bill.usage)
                self.streaks.summary_tried = True
            case log.AskFailed():
                self._on_ask_failed(entry)
            case log.Outage():
                self.streaks.outage_since_ms = at_ms
            case log.RuledOut():
                self.streaks.ruled_out.add(entry.origin)
                self.streaks.failed_asks = 0
            case log.AttemptStopped():
                self.left_running.pop(entry.action_id).running_on = None
            case log.Delegated():
                self._on_delegated(entry, at_ms)
            case log.Rejoined():
                self._on_rejoined(entry, at_ms)
            case log.Listed():
                self.listings[entry.source] = entry
            case log.ListingFailed():
                self.streaks.failed_listings += 1
                self.errors.append(f"{entry.source}: {entry.error}")
            case log.Reconciled():
                self.actions[entry.action_id].on_reconciled(entry)
            case log.Answered():
                self._on_answered(entry)
            case log.Stop():
                self.stop = entry
            case log.Ended():
                self._on_ended(entry, at_ms)
            case log.Claimed():
                self.claimed_by = None if entry.released else entry.by
            case log.Approved():
                self._on_approved(entry)
            case log.Resolved():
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

    def _on_heard(self, entry: log.Heard) -> None:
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

    def _on_asked(self, entry: log.Asked) -> None:
        self.meter.on_asked(entry)
        if not entry.summary:
            if self.tools_digest not in (None, entry.size.tools_digest):
                self.edited_through = self.rounds
            self.tools_digest = entry.size.tools_digest

    def _on_ask_failed(self, entry: log.AskFailed) -> None:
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

    def _on_moved(self, entry: log.Moved, at_ms: int) -> None:
        self.state = entry.target
        self.isolated &= entry.target in ("deciding", "executing")
        self.streaks.waits += entry.target == "waiting"
        if self.ticking_since_ms is None and entry.source == "ready" and not self.delegations:
            self.ticking_since_ms = at_ms

    def _on_replied(self, entry: log.Replied) -> None:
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
        step = Step(turn, tuple(actions), round, len(self.timeline), entry.only, entry.draft)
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

    def _on_judged(self, entry: log.Judged) -> None:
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

    def _on_attempted(self, entry: log.Attempted, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        action.on_attempted(entry, at_ms)
        self.meter.hold(entry.hold_micros)
        self.calls[action.tool] += action.attempts == 1

    def _on_delegated(self, entry: log.Delegated, at_ms: int) -> None:
        action = self.actions[entry.action_id]
        action.delegated, action.effect = True, "idempotent"
        action.attempts, action.started_at_ms = 1, at_ms
        self.calls[action.tool] += 1
        self.children += 1
        self._stop_the_clock(at_ms)
        self.used_before_children_ms = self.used_ms

    def _on_rejoined(self, entry: log.Rejoined, at_ms: int) -> None:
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

    def _on_closed(self, entry: log.Closed, at_ms: int) -> None:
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

    def _on_answered(self, entry: log.Answered) -> None:
        assert self.step is not None
        self.answered = entry
        if entry.fault is None and not self.step.draft:
            self.output = entry.output if entry.typed else self.step.turn.answer

    def _on_assessed(self, entry: log.Assessed, at_ms: int) -> None:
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

    def _on_ended(self, entry: log.Ended, at_ms: int) -> None:
        self._stop_the_clock(at_ms)
        self.stop = self.resolved = self.claimed_by = None
        self.ending, self.ended_at_ms = entry, at_ms
        self.endings += 1

    def _on_resolved(self, entry: log.Resolved) -> None:
        self.resolved = entry if entry.closes_handoff else None
        for action in self.unknown_actions:
            action.waived = entry.resolution == "close"

    def _on_approved(self, entry: log.Approved) -> None:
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
