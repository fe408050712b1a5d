"""What each entry adds to the fleet's metrics. The store counts it in the same atomic write."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from roundsman.core import log
from roundsman.core.run import Run
from roundsman.core.transcript import Usage

Series = tuple[str, ...]
"""A counter's name, then its label values."""
Counts = Iterator[tuple[Series, int]]

BY_TENANT = ("runs_ended", "handoffs_resolved", "rounds", "spend_micros", "tokens")
"""The counters that are also kept for each tenant and month."""


def counts(run: Run, entry: log.Entry) -> Iterable[tuple[Series, int]]:
    """Call this before the entry is applied."""
    count = _COUNTS.get(type(entry))
    return count(run, run.job.agent, entry) if count else ()


def _replied(run: Run, agent: str, entry: log.Replied | log.Summarised) -> Counts:
    yield ("rounds", agent), entry.kind == "replied"
    if entry.bill:
        yield from _model_spend(agent, "model", entry.bill.cost_micros, entry.bill.usage)


def _ask_failed(run: Run, agent: str, entry: log.AskFailed) -> Counts:
    return _model_spend(agent, "retry", entry.cost_micros, entry.usage)


def _compacted(run: Run, agent: str, entry: log.Compacted) -> Counts:
    yield ("compactions", agent, str(entry.level)), 1


def _attempt_ended(run: Run, agent: str, entry: log.AttemptEnded) -> Counts:
    if entry.outcome != "withdrawn":
        action = run.actions[entry.action_id]
        kind = "tool" if action.attempts == 1 else "retry"
        yield ("spend_micros", agent, kind), action.hold_micros or 0
        yield ("tool_attempts", agent, action.tool, entry.outcome), 1


def _ended(run: Run, agent: str, entry: log.Ended) -> Counts:
    yield ("runs_ended", agent, entry.reason), 1
    yield ("handoffs_open", agent, entry.reason), entry.handoff


def _resolved(run: Run, agent: str, entry: log.Resolved) -> Counts:
    if entry.closes_handoff:
        yield ("handoffs_open", agent, run.state), -1
        yield ("handoffs_resolved", agent, run.state, entry.resolution), 1


def _model_spend(agent: str, kind: str, cost_micros: int, usage: Usage | None) -> Counts:
    yield ("spend_micros", agent, kind), cost_micros
    for tokens_of, count in vars(usage).items() if usage else ():
        if count:
            yield ("tokens", agent, tokens_of.removesuffix("_tokens")), count


_COUNTS: dict[type, Callable[[Run, str, Any], Counts]] = {
    log.Replied: _replied,
    log.Summarised: _replied,
    log.AskFailed: _ask_failed,
    log.Compacted: _compacted,
    log.AttemptEnded: _attempt_ended,
    log.Ended: _ended,
    log.Resolved: _resolved,
}
