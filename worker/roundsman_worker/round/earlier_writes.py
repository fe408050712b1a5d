"""Keeps a run from overtaking a write of its own that may still be running."""

from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.rules import effects
from roundsman.core.views.run_view import Action
from roundsman_worker.round.context import Halt, Round, retry_store

MIN_ATTEMPT_WAIT_S = 30
"""A run waits this long for an attempt that runs on, or for its time-out if that is longer."""


async def await_earlier_writes(round: Round) -> None:
    """Halt while an earlier attempt of a write may still be running.

    A thread cannot be stopped at its time-out, nor a paused worker at the end of its lease. Either
    could otherwise land after, and undo, what the run does next.
    """
    run, left_running = round.run, round.run.ledger.left_running
    if not (actions := [Action.of(action, None) for action in left_running.values()]):
        return
    running = await retry_store(lambda: round.store.runs.still_running(run.id, actions))
    round.add(*(log.AttemptStopped(action_id=a.id) for a in actions if a.id not in running))
    for action in left_running.values():
        wait_s = max(MIN_ATTEMPT_WAIT_S, action.timeout_s or 0)
        if round.now_ms >= action.outcome_at_ms + wait_s * 1000:
            raise Halt(stop=effects.still_running(action))
    if left_running:
        tools = ", ".join(sorted({action.tool for action in left_running.values()}))
        raise round.poll_later(delay=Delay(kind="earlier_write", about=tools))
