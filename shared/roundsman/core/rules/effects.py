"""What follows an attempt that did not succeed, by effect class, and work that a worker lost."""

from collections.abc import Iterator
from typing import Literal

from roundsman.core.log import AttemptEnded, Entry, ErrorKind, Outcome, Stop
from roundsman.core.log.states import Effect
from roundsman.core.log.transcript import File
from roundsman.core.rules import holds
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, digest

FIRST_BACKOFF_MS = 500
MAX_BACKOFF_MS = 30_000
WORKER_LOST = "the worker was lost during the call"
PARTLY_DONE = "The call failed, but may have been done in part."
REPEATS_PARTIAL_WRITE = f"This very call was just made, so it was not made again. {PARTLY_DONE}"


def attempt_ended(
    action: ActionState,
    outcome: Outcome,
    *,
    result: Json = None,
    files: tuple[File, ...] = (),
    error: str | None = None,
    error_kind: ErrorKind | None = None,
    may_still_act: bool = False,
    running_on: str | None = None,
) -> list[Entry]:
    """Record an outcome, and close the action if there is nothing more to try."""
    ended = AttemptEnded(
        action_id=action.id,
        outcome=outcome,
        error=error,
        error_kind=error_kind,
        may_still_act=may_still_act,
        running_on=None if action.effect == "read" else running_on,
    )
    entries: list[Entry] = [ended]
    if outcome == "returned":
        entries.append(action.finished("succeeded", result=result, files=files))
    elif outcome in ("tool_error", "raised") and _surely_failed(action, outcome):
        entries.append(action.finished("failed", error=error))
    return entries


def _surely_failed(action: ActionState, outcome: Outcome) -> bool:
    """A `ToolError` speaks for its own attempt only: an earlier one may have landed."""
    return action.effect == "read" or (outcome == "tool_error" and not action.in_doubt)


def way_forward(
    action: ActionState, effect: Effect, retries: int, can_reconcile: bool
) -> Literal["retry", "reconcile", "give_up"]:
    """What to do about a call whose last attempt did not succeed."""
    # A deploy may have changed the class since the intent: the warier of the two holds.
    safe_to_repeat = not action.in_doubt or "unsafe" not in (effect, action.effect)
    # A worker's death may be a neighbour's doing, so it uses up no retry of a tool that has any.
    spared = action.outcomes["abandoned"] + (action.outcomes["lost"] if retries else 0)
    failures = action.tries - spared
    if safe_to_repeat and failures <= retries and action.outcome != "tool_error":
        return "retry"
    if action.in_doubt and can_reconcile and not action.reconciled:
        return "reconcile"
    return "give_up"


def give_up(action: ActionState, *, contained: bool = False) -> list[Entry]:
    if contained and action.in_doubt:
        return [action.finished("failed", error=f"{action.error} It may have been done in part.")]
    if action.in_doubt:
        return [action.finished("unknown", error=action.error), unknown_effect(action)]
    if action.outcome == "tool_error":
        return [action.finished("failed", error=action.error)]
    tries = "its one attempt" if action.tries == 1 else f"all {action.tries} attempts"
    detail = f"{action.tool} failed in {tries}: {action.error}"
    stop = Stop(reason="tool_exhausted", detail=detail, source=action.tool)
    return [action.finished("failed", error=action.error), stop]


def unknown_effect(action: ActionState) -> Stop:
    detail = f"The call to {action.tool} may or may not have taken effect: {action.error}"
    if action.running_on:
        detail = f"{detail.rstrip('.')}. It may still be running on {action.running_on}."
    return Stop(reason="effect_unknown", detail=detail)


def still_running(action: ActionState) -> Stop:
    detail = (
        f"An attempt of {action.tool} is still running on {action.running_on}, and may yet take "
        "effect. No other write can begin until it ends, or that worker is stopped."
    )
    return Stop(reason="effect_unknown", detail=detail, limit_hit="still_running")


def retry_at_ms(action: ActionState) -> int:
    if action.outcome in ("lost", "abandoned"):
        return 0
    return action.outcome_at_ms + backoff_ms(action.tries, action.idempotency_key)


def backoff_ms(failures: int, seed: str) -> int:
    """A pause that doubles with each failure. The seed spreads out callers that failed together."""
    ceiling_ms: int = min(FIRST_BACKOFF_MS * 2 ** min(failures - 1, 16), MAX_BACKOFF_MS)
    return ceiling_ms // 2 + int(digest([seed, failures]), 16) % (ceiling_ms // 2)


def settle_lost_work(
    run: Run, *, may_still_act: bool, worker: str | None = None
) -> Iterator[Entry]:
    """Account for whatever a worker had in flight when it lost its lease."""
    if run.budget.request:
        yield holds.lost_request(run.budget.request, WORKER_LOST)
    running_on = worker if may_still_act else None
    for action in run.ledger.in_flight:
        yield from attempt_ended(
            action, "lost", error=WORKER_LOST, may_still_act=may_still_act, running_on=running_on
        )
