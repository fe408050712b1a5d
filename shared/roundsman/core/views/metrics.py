"""What a run adds to the fleet's metrics. The store counts it in the same commit."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal, TypedDict

from roundsman.core import log
from roundsman.core.log.transcript import Usage
from roundsman.core.state.run import Run

Series = tuple[str, ...]
"""A counter's name, then its label values."""
Counts = Iterator[tuple[Series, int]]

BY_TENANT = ("runs_ended", "handoffs_resolved", "rounds", "spend_micros", "tokens")
"""The counters that are also kept for each tenant and month."""


def counts(run: Run, entry: log.Entry) -> Counts:
    """What an entry adds to the counters. Call this before the entry is applied."""
    agent = run.job.agent
    match entry:
        case log.ModelResponded() | log.SummaryReceived() | log.NestedCallAnswered():
            yield ("rounds", agent), isinstance(entry, log.ModelResponded)
            if entry.bill:
                yield from _model_spend(agent, "model", entry.bill.cost_micros, entry.bill.usage)
        case log.ModelFailed():
            yield from _model_spend(agent, "retry", entry.cost_micros, entry.usage)
        case log.Compacted():
            yield ("compactions", agent, str(entry.level)), 1
        case log.AttemptEnded() if run.ledger.by_id[entry.action_id].waits_for_task:
            outcome = "timed_out" if entry.outcome == "timed_out" else "failed"
            yield ("waits_closed", agent, "task", outcome), 1
        case log.AttemptEnded() if entry.outcome != "withdrawn":
            action = run.ledger.by_id[entry.action_id]
            kind = "tool" if action.attempts == 1 else "retry"
            yield ("spend_micros", agent, kind), action.hold_micros or 0
            yield ("tool_attempts", agent, action.tool, entry.outcome), 1
        case log.WaitOpened():
            yield ("waits_opened", agent, entry.waits_for), 1
        case log.CallFinished() if wait := run.ledger.by_id[entry.action_id].wait:
            outcome = "timed_out" if entry.status == "failed" else entry.status
            yield ("waits_closed", agent, wait.waits_for, outcome), 1
        case log.RunEnded():
            yield ("runs_ended", agent, entry.reason), 1
            yield ("handoffs_open", agent, entry.reason), entry.handoff
        case log.HandoffResolved() if entry.closes_handoff:
            yield ("handoffs_open", agent, run.state), -1
            yield ("handoffs_resolved", agent, run.state, entry.resolution), 1


def _model_spend(agent: str, kind: str, cost_micros: int, usage: Usage | None) -> Counts:
    yield ("spend_micros", agent, kind), cost_micros
    for tokens_of, count in vars(usage).items() if usage else ():
        if count:
            yield ("tokens", agent, tokens_of.removesuffix("_tokens")), count


class TrendEvent(TypedDict):
    """An ending, or the closing of its handoff, as the trend counts and lists it."""

    kind: Literal["ended", "resolved"]
    reason: str
    number: int
    """Which of the run's endings it is."""
    ms: int
    """The time that the run had used, or for which the handoff was open."""
    how: str
    """The resolution, if it is one."""


def trend_events(run: Run, entry: log.Entry, now_ms: int) -> Iterator[TrendEvent]:
    """What an entry adds to the trend. Call this after the entry is applied."""
    if isinstance(entry, log.RunEnded):
        ms = run.budget.used_ms
        yield TrendEvent(kind="ended", reason=entry.reason, number=run.endings, ms=ms, how="")
    elif isinstance(entry, log.HandoffResolved) and entry.closes_handoff:
        ms, how = max(0, now_ms - run.ended_at_ms), entry.resolution
        yield TrendEvent(kind="resolved", reason=run.state, number=run.endings, ms=ms, how=how)


Histogram = Literal["queue_wait", "round", "first_token", "search"]
SearchKind = Literal["text", "tag", "date"]

BOUNDS_MS = (5, 25, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 1_800_000)
_BUCKETS = (*map(str, BOUNDS_MS), "inf")


def observed(histogram: Histogram, label: str, ms: int) -> tuple[tuple[Series, int], ...]:
    """What one duration adds to a histogram's counters: one bucket, and the sum."""
    bucket = _BUCKETS[bisect_left(BOUNDS_MS, ms)]
    return ((f"{histogram}_bucket", label, bucket), 1), ((f"{histogram}_ms", label), max(0, ms))
