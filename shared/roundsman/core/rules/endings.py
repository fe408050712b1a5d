"""When a run stops, why, and what stopping does to the work in hand."""

from collections.abc import Iterator

from roundsman.core.log import Entry, HandoffResolved, RunEnded, Stop
from roundsman.core.log.states import BATCH_LIMITS, SUCCESSES
from roundsman.core.rules import effects, tasks
from roundsman.core.state.run import Run
from roundsman.core.values import one_line

MAX_DETAIL_CHARS = 600
CRASHES_ALONE_TOLERATED = 1

CRASH_LOOP = Stop(
    reason="fatal_error",
    detail="The run is in a crash loop: it kills its workers.",
    source="crash loop",
)
RESTORED = Stop(
    reason="effect_unknown",
    detail="The store was restored from a backup. The run may have done more than is shown here.",
    limit_hit="restored",
)


def due_stop(run: Run) -> Stop | None:
    """The ending that the run has reached, if any. The order is that of precedence."""
    if run.ledger.delegations:
        return None
    if run.stop and run.stop.reason in ("effect_unknown", "fatal_error"):
        return run.stop
    if run.streaks.crashes_alone > CRASHES_ALONE_TOLERATED:
        return CRASH_LOOP
    if not run.progress.checked:
        return None
    return _success(run) or blocking_stop(run) or (_out_of_rounds(run) if run.needs_turn else None)


def blocking_stop(run: Run) -> Stop | None:
    """A reason for the run to begin no further call, if it has one."""
    errors = run.streaks.tool_errors
    if run.stop is None and errors >= run.limits.max_tool_errors:
        detail = (
            "The turn's tool calls failed."
            if errors == 1
            else f"Tool calls failed in {errors} turns in a row."
        )
        return Stop(
            reason="tool_exhausted",
            detail=detail,
            limit_hit="max_tool_errors",
            source=run.failures[-1].source if run.failures else None,
        )
    return run.stop


def cancelled(by: str) -> Stop:
    return Stop(reason="user_cancel", detail=f"The run was cancelled by {by}.")


def out_of_time(run: Run, now_ms: int) -> Stop | None:
    deadline_ms = run.budget.deadline_ms
    left_ms = run.budget.left_ms if deadline_ms is None else deadline_ms - now_ms
    return None if left_ms > 0 else timed_out(run)


def timed_out(run: Run) -> Stop:
    detail = f"The run used up its {run.limits.max_seconds:g} seconds."
    unserved = [action for action in run.ledger.open if action.allowed and not action.attempts]
    if unserved and run.state == "waiting":
        waited_for = "a worker, for money or for room in Redis"
        detail += f" A call to {unserved[0].tool} was still waiting for {waited_for}."
    return Stop(reason="timed_out", detail=detail, limit_hit="max_seconds")


def _success(run: Run) -> Stop | None:
    if run.conversation.owes or (run.conversation.last_turn and run.conversation.last_turn.draft):
        return None
    if run.progress.missing == ():
        return Stop(reason="completed", detail="Nothing is missing.")
    if run.progress.missing is None and run.progress.answer and run.progress.answer.fault is None:
        return Stop(reason="end_turn", detail="The model gave its final answer.")
    return None


def _out_of_rounds(run: Run) -> Stop | None:
    """The stop for a limit that counts whole rounds."""
    limits, stalled = run.limits, run.rounds - run.streaks.last_gain_round
    if run.progress.missing and limits.max_stalled_rounds and stalled >= limits.max_stalled_rounds:
        detail = f"Coverage has not grown for {stalled} rounds."
        return Stop(reason="non_progress", detail=detail, limit_hit="max_stalled_rounds")
    if run.rounds_left <= 0:
        detail = f"The run used all {limits.max_rounds} of its rounds without finishing."
        return Stop(reason="max_rounds", detail=detail, limit_hit="max_rounds")
    if run.progress.answer and run.streaks.turns_without_calls > 1:
        fault = run.progress.answer.fault or "work is missing"
        detail = f"The model stopped again after a reminder, and {fault}."
        return Stop(reason="no_tool_calls", detail=detail)
    return None


def end(run: Run, stop: Stop, now_ms: int, lost_by: str | None = None) -> Iterator[Entry]:
    """End the run. `lost_by` is the worker that lost its lease, if the log does not yet say so."""
    yield from effects.settle_lost_work(run, may_still_act=True, worker=lost_by)
    yield from tasks.leave_writes(run)
    for action in run.ledger.open:
        if action.in_doubt:
            yield action.finished("unknown", error=action.error)
    if run.ledger.unknown and stop.reason not in ("user_cancel", "fatal_error"):
        stop = effects.unknown_effect(run.ledger.unknown[0])
    if run.handoff_open:
        yield HandoffResolved(resolution="cancel", by="roundsman", closes_handoff=True)

    over = stop.reason in (*SUCCESSES, "user_cancel")
    review = stop.reason == "review_required"
    # A child's other failures are its parent's to deal with.
    in_doubt = stop.reason == "effect_unknown" or bool(run.ledger.unknown)
    over |= bool(run.job.ancestors) and not (review or in_doubt or stop.limit_hit in BATCH_LIMITS)
    if over:
        yield from drop_open_actions(run)
    yield run.changed_to(stop.reason, "ended")
    yield RunEnded(
        packet_id=f"{run.id}-p{run.endings + 1}",
        reason=stop.reason,
        detail=one_line(stop.detail, MAX_DETAIL_CHARS),
        limit_hit=stop.limit_hit,
        cap_of=stop.cap_of,
        source=stop.source,
        needs=stop.needs,
        handoff=not over or bool(run.ledger.unknown),
        expires_at_ms=now_ms + round(run.limits.review_ttl_s * 1000) if review else None,
    )


def drop_open_actions(run: Run) -> Iterator[Entry]:
    for action in run.ledger.open:
        if action.wait and action.is_write:
            error = (
                "The run ended before the result came. The call was made, so do not make it again."
            )
        else:
            error = "The run ended before this call could finish."
        yield action.finished("cancelled", error=error)
