"""A wait for a task on another queue: when to look for its result, and what follows if none comes.

Unlike other waits, it is part of the attempt: until the task has ended, its effect is not known.
"""

from collections.abc import Iterator

from roundsman.core.log import AttemptEnded, Entry, WaitOpened
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run

MIN_GAP_MS = 250
MAX_GAP_MS = 30_000
GAP_SHARE = 0.25
"""A result is seen late by at most this share of the time that its task took."""


def waiting(run: Run) -> list[tuple[ActionState, WaitOpened]]:
    return [(run.ledger.by_id[wait.action_id], wait) for wait in run.ledger.waits if wait.task_id]


def due_ms(run: Run, wait: WaitOpened, now_ms: int) -> int:
    """When a wait of any kind next needs a round."""
    if not wait.task_id:
        return wait.until_ms
    waited_ms = now_ms - run.ledger.by_id[wait.action_id].outcome_at_ms
    gap_ms = min(max(MIN_GAP_MS, round(waited_ms * GAP_SHARE)), MAX_GAP_MS)
    return min(wait.until_ms, now_ms + gap_ms)


def timed_out(action: ActionState, wait: WaitOpened) -> Iterator[Entry]:
    seconds = round((wait.until_ms - action.outcome_at_ms) / 1000, 1)
    error = f"The task {wait.task_id} gave no result in {seconds:g} s."
    if action.is_write:
        yield unseen_end(action, f"{error} It may be lost, or still running.")
    else:
        yield AttemptEnded(action_id=action.id, outcome="timed_out", error=error)
        yield action.finished("failed", error=error)


def leave_writes(run: Run) -> Iterator[Entry]:
    """The run is ending, so each write that is still with its task is in doubt."""
    for action, wait in waiting(run):
        if action.is_write:
            error = f"The run ended before the task {wait.task_id}, which may still be running."
            yield unseen_end(action, error)


def unseen_end(action: ActionState, error: str) -> AttemptEnded:
    """The attempt is over but its task may not be, so no check can show that it had no effect."""
    return AttemptEnded(action_id=action.id, outcome="timed_out", error=error, may_still_act=True)
