"""While an attempt of a write may still be running, no later write begins and no success is told.

A thread cannot be stopped at its time-out, nor a paused worker at the end of its lease. Either
would otherwise land after, and undo, what the run did next.
"""

from roundsman.core import effects, log
from roundsman.core.view import Action
from roundsman_worker.steps.pauses import Wait, look_again
from roundsman_worker.workplace import Round, through_outage

LEAST_PATIENCE_S = 30
"""A run waits this long for the attempt, or for the tool's time-out if that is longer."""


async def await_earlier_writes(round: Round) -> Wait | log.Stop | None:
    """None if all are over."""
    run, runs = round.run, round.place.store.runs
    if not (actions := list(run.left_running.values())):
        return None
    views = [Action.of(action, None) for action in actions]
    running = await through_outage(lambda: runs.still_running(run.id, views))
    for action, is_running in zip(actions, running, strict=True):
        if not is_running:
            round.add(log.AttemptStopped(action_id=action.id))
    for action in run.left_running.values():
        tool = round.tools.get(action.tool)
        patience_s = max(LEAST_PATIENCE_S, tool.rules.timeout_s if tool else 0)
        if round.now_ms >= action.outcome_at_ms + patience_s * 1000:
            return effects.still_running(action)
    return look_again(run, round.now_ms) if run.left_running else None
