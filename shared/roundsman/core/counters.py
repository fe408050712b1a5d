"""What each entry adds to the fleet's metrics. The store counts it in the same atomic write."""

from collections.abc import Iterator

from roundsman.core import log
from roundsman.core.run import Run
from roundsman.core.transcript import Usage

Series = tuple[str, ...]
"""A counter's name, then its label values."""

BY_TENANT = ("runs_ended", "handoffs_resolved", "rounds", "spend_micros", "tokens")
"""The counters that are also kept for each tenant and month."""


def counts(run: Run, entry: log.Entry) -> Iterator[tuple[Series, int]]:
    """Call this before the entry is applied."""
    agent = run.job.agent
    match entry:
        case log.Replied() | log.Summarised():
            yield ("rounds", agent), isinstance(entry, log.Replied)
            if entry.bill:
                yield from _model_spend(agent, "model", entry.bill.cost_micros, entry.bill.usage)
        case log.AskFailed():
            yield from _model_spend(agent, "retry", entry.cost_micros, entry.usage)
        case log.Compacted():
            yield ("compactions", agent, str(entry.level)), 1
        case log.AttemptEnded() if entry.outcome != "withdrawn":
            action = run.actions[entry.action_id]
            kind = "tool" if action.attempts == 1 else "retry"
            yield ("spend_micros", agent, kind), action.hold_micros or 0
            yield ("tool_attempts", agent, action.tool, entry.outcome), 1
        case log.Ended():
            yield ("runs_ended", agent, entry.reason), 1
            yield ("handoffs_open", agent, entry.reason), entry.handoff
        case log.Resolved(closes_handoff=True):
            yield ("handoffs_open", agent, run.state), -1
            yield ("handoffs_resolved", agent, run.state, entry.resolution), 1


def _model_spend(
    agent: str, kind: str, cost_micros: int, usage: Usage | None
) -> Iterator[tuple[Series, int]]:
    yield ("spend_micros", agent, kind), cost_micros
    for tokens_of, count in vars(usage).items() if usage else ():
        yield ("tokens", agent, tokens_of.removesuffix("_tokens")), count
