"""When a run stops, why, and what stopping does to the work in hand."""

from collections.abc import Iterator

from roundsman.core.log import Entry, HandoffResolved, RunEnded, Stop
from roundsman.core.log.states import SUCCESSES
from roundsman.core.rules import effects, holds
from roundsman.core.state.run import Run
from roundsman.core.values import one_line

MAX_DETAIL_CHARS = 600
CRASHES_ALONE_TOLERATED = 1

CRASH_LOOP = Stop(reason="fatal_error", detail="The run is in a crash loop: it kills its workers.")
RESTORED = Stop(
    reason="effect_unknown",
    detail="The store was restored from a backup. The run may have done more than is shown here.",
    limit_hit="restored",
)


def due_stop(run: Run) -> Stop | None:
    """The ending that the run has reached, if any. The order is that of precedence."""
    if run.delegations:
        return None
    if run.stop and run.stop.reason in ("effect_unknown", "fatal_error"):
        return run.stop
    if run.streaks.crashes_alone > CRASHES_ALONE_TOLERATED:
        return CRASH_LOOP
    if not run.assessed:
        return None
    return _success(run) or blocking_stop(run) or (_spent(run) if run.needs_turn else None)


def blocking_stop(run: Run) -> Stop | None:
    """A cause to begin no further call."""
    errors = run.streaks.tool_errors
    if run.stop is None and errors >= run.limits.max_tool_errors:
        detail = f"{errors} tool calls failed in a row."
        return Stop(reason="tool_exhausted", detail=detail, limit_hit="max_tool_errors")
    return run.stop


def cancelled(by: str) -> Stop:
    return Stop(reason="user_cancel", detail=f"The run was cancelled by {by}.")


def out_of_time(run: Run, now_ms: int) -> Stop | None:
    deadline_ms = run.deadline_ms
    left_ms = run.left_ms if deadline_ms is None else deadline_ms - now_ms
    return None if left_ms > 0 else timed_out(run)


def timed_out(run: Run) -> Stop:
    detail = f"The run used up its {run.limits.max_seconds:g} seconds."
    unserved = [action for action in run.open_actions if action.cleared and not action.attempts]
    if unserved and run.state == "waiting":
        waited_for = "a worker, for money or for room in Redis"
        detail += f" A call to {unserved[0].tool} was still waiting for {waited_for}."
    return Stop(reason="timed_out", detail=detail, limit_hit="max_seconds")


def _success(run: Run) -> Stop | None:
    if run.owes or (run.step and run.step.draft):
        return None
    if run.missing == ():
        return Stop(reason="completed", detail="Nothing is missing.")
    if run.missing is None and run.answered and run.answered.fault is None:
        return Stop(reason="end_turn", detail="The model gave its final answer.")
    return None


def _spent(run: Run) -> Stop | None:
    """Limits that count whole rounds."""
    limits, stalled = run.limits, run.rounds - run.streaks.gain_round
    if run.missing and limits.max_stalled_rounds and stalled >= limits.max_stalled_rounds:
        detail = f"Coverage has not grown for {stalled} rounds."
        return Stop(reason="non_progress", detail=detail, limit_hit="max_stalled_rounds")
    if run.rounds_left <= 0:
        detail = f"The run used all {limits.max_rounds} of its rounds without finishing."
        return Stop(reason="max_rounds", detail=detail, limit_hit="max_rounds")
    if run.answered and run.streaks.turns_without_calls > 1:
        fault = run.answered.fault or "work is missing"
        detail = f"The model stopped again after a reminder, and {fault}."
        return Stop(reason="no_tool_calls", detail=detail)
    return None


# The functions below read the run as they go: apply each entry before taking the next.


def settle_lost_work(
    run: Run, *, may_still_act: bool, worker: str | None = None
) -> Iterator[Entry]:
    """Account for whatever a worker had in flight when it lost its lease."""
    if run.meter.asked:
        yield holds.lost_ask(run.meter.asked, "the worker was lost during the call")
    for action in run.latest_actions:
        if action.in_flight:
            error = "the worker was lost during the call"
            running_on = worker if may_still_act else None
            yield from effects.attempt_ended(
                action, "lost", error=error, may_still_act=may_still_act, running_on=running_on
            )


def end(run: Run, stop: Stop, now_ms: int, lost_by: str | None = None) -> Iterator[Entry]:
    """`lost_by` is the worker that lost the run's last lease, if the log does not yet say so."""
    yield from settle_lost_work(run, may_still_act=True, worker=lost_by)
    for action in run.open_actions:
        if action.in_doubt:
            yield action.closed("unknown", error=action.error)
    if run.unknown_actions and stop.reason not in ("user_cancel", "fatal_error"):
        stop = effects.unknown_effect(run.unknown_actions[0])
    if run.handoff_open:
        yield HandoffResolved(resolution="cancel", by="roundsman", closes_handoff=True)

    over = stop.reason in (*SUCCESSES, "user_cancel")
    review = stop.reason == "review_required"
    # A child's other failures are its parent's to deal with.
    in_doubt = stop.reason == "effect_unknown" or bool(run.unknown_actions)
    over |= bool(run.job.ancestors) and not (review or in_doubt)
    if over:
        yield from drop_open_actions(run)
    yield run.moved(stop.reason, "ended")
    yield RunEnded(
        packet_id=f"{run.id}-p{run.endings + 1}",
        reason=stop.reason,
        detail=one_line(stop.detail, MAX_DETAIL_CHARS),
        limit_hit=stop.limit_hit,
        cap_of=stop.cap_of,
        handoff=not over or bool(run.unknown_actions),
        expires_at_ms=now_ms + round(run.limits.review_ttl_s * 1000) if review else None,
    )


def drop_open_actions(run: Run) -> Iterator[Entry]:
    for action in run.open_actions:
        yield action.closed("cancelled", error="The run ended before this call could finish.")
