"""How a wait ends: with the first signal that was sent in time and fits, or when its time is up."""

from collections.abc import Callable, Iterator, Mapping

from roundsman.core.log import Entry, Signal, SignalReceived, WaitOpened
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_datetime

Misfit = Callable[[dict[str, Json] | None, Json], str | None]
"""Says why a value does not fit a schema, if it does not."""
_LATE = "It was for an earlier call, which had stopped waiting."


def settle(
    run: Run, signals: Mapping[str, Signal], now_ms: int, misfit: Misfit
) -> tuple[list[Entry], list[str]]:
    """The entries that close what waits they can, and the ids of the signals that they use up.

    `signals` must be all that were sent by `now_ms`, so that none in time loses to the time-out.
    """
    entries: list[Entry] = []
    left = dict(sorted(signals.items(), key=lambda each: (each[1].at_ms, each[1].number)))
    for wait in run.ledger.waits:
        if not wait.task_id:
            entries += _outcome(run, wait, left, now_ms, misfit)
    return entries, [id for id in signals if id not in left]


def _outcome(
    run: Run, wait: WaitOpened, left: dict[str, Signal], now_ms: int, misfit: Misfit
) -> Iterator[Entry]:
    action = run.ledger.by_id[wait.action_id]
    for id in [id for id, each in left.items() if each.is_for(wait) and each.at_ms < wait.until_ms]:
        signal = left.pop(id)
        # One that came early could not be checked then.
        fault = _LATE if _is_late(run, action, signal) else misfit(wait.expects, signal.payload)
        yield SignalReceived(action_id=action.id, by=signal.by, fault=fault)
        if fault is None:
            yield action.finished("succeeded", result=signal.payload)
            return
    if now_ms < wait.until_ms:
        return
    if wait.waits_for == "sleep":
        yield action.finished("succeeded", result=_time(now_ms))
    else:
        error = f"The wait {purpose(wait)} timed out at {_time(wait.until_ms)}."
        made = " The call was made, so do not make it again." if action.is_write else ""
        yield action.finished("failed", error=error + made)


def _is_late(run: Run, action: ActionState, signal: Signal) -> bool:
    """Whether it came before this write began, and an earlier write never got its own."""
    if not (signal.name and action.is_write and signal.at_ms < (action.started_at_ms or 0)):
        return False
    given_up = (a for a in run.ledger.actions if a.is_write and a.status in ("failed", "cancelled"))
    return any(earlier.wait and earlier.wait.name == signal.name for earlier in given_up)


def purpose(wait: WaitOpened) -> str:
    """Words that follow "waiting"."""
    match wait.waits_for:
        case "signal":
            return f"for the signal {wait.name}"
        case "question":
            return "for an answer"
        case "task":
            return f"for the task {wait.task_id}"
        case "sleep":
            return f"until {_time(wait.until_ms)}"


def _time(at_ms: int) -> str:
    return as_datetime(at_ms).isoformat(timespec="seconds")
