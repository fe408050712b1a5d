"""A run's states, the reasons for which it can end, and the legal moves between them."""

from typing import Literal, get_args

Live = Literal["ready", "deciding", "executing", "waiting"]
Reason = Literal[
    "completed",
    "end_turn",
    "no_tool_calls",
    "non_progress",
    "max_rounds",
    "budget_exhausted",
    "timed_out",
    "tool_exhausted",
    "policy_denied",
    "review_required",
    "effect_unknown",
    "circuit_breaker",
    "context_overflow",
    "compaction_exhausted",
    "fatal_error",
    "user_cancel",
]
"""Why a run ended. To add a reason:

1. Stop the run with it: return a `Stop` from `due_stop` in rules/endings.py, or raise
   `Halt(stop=...)` in a step of the round. If it is a success, add it to `SUCCESSES`.
2. Add it to `ADVICE` in views/runbook.py, and to `HEADLINES` in the console's rendering.py.
3. A handoff offers `resume` and `close`. For other choices, change `options` in views/packet.py.
4. Raise `FORMAT`, since an earlier release cannot read the new reason.
"""
State = Live | Reason

REASONS: tuple[Reason, ...] = get_args(Reason)
SUCCESSES: tuple[Reason, ...] = ("completed", "end_turn")
FAILURES: tuple[Reason, ...] = tuple(reason for reason in REASONS if reason not in SUCCESSES)
BATCH_LIMITS = ("batch_cost_usd", "batch_monthly_usd")
"""The `limit_hit` of an ending whose handoff stands for the run's whole batch."""

MOVES: dict[State, set[State]] = {
    "ready": {"deciding", "executing", "waiting", *REASONS},
    "deciding": {"ready", "executing", "waiting", *FAILURES},
    "executing": {"ready", "waiting", *REASONS},
    "waiting": {"ready", *FAILURES},
    **{reason: {"ready", "user_cancel"} for reason in FAILURES},
    **{reason: {"ready"} for reason in (*SUCCESSES, "user_cancel")},
}

Effect = Literal["read", "idempotent", "unsafe"]
Status = Literal[
    "planned",
    "awaiting_review",
    "waiting",
    "succeeded",
    "failed",
    "denied",
    "blocked",
    "cancelled",
    "unknown",
]
WaitKind = Literal["signal", "question", "sleep", "task"]
Resolution = Literal["close", "resume", "approve", "reject", "settle"]
Closing = Resolution | Literal["expire", "cancel", "message"]
"""Whatever can close a handoff."""
RESOLUTIONS: tuple[Resolution, ...] = get_args(Resolution)


class IllegalMove(Exception):
    """A fault in Roundsman itself, caught before it reaches the log."""


def check_move(source: State, target: State) -> None:
    if target not in MOVES[source]:
        raise IllegalMove(f"a run cannot go from {source} to {target}")
