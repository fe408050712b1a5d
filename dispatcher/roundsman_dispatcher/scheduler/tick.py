"""One pass of the scheduler. Any number of dispatchers may run it at once."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from roundsman.core import log
from roundsman.core.errors import StoreFull, StoreUnavailable
from roundsman.core.rules import endings, handoffs
from roundsman.core.state.run import Run
from roundsman.runtime.logs import get_logger
from roundsman.store.runs import Inbox
from roundsman.store.runs.journal import Fenced, Journal
from roundsman.store.schedule import Admitted, Cause, RoundMessage
from roundsman.store.store import Store

BATCH = 500
MAX_CRASHES = 20
"""The last resort against a run that kills each worker before the worker can record the crash."""

logger = get_logger(__name__)


@dataclass(frozen=True)
class DispatcherContext:
    """All that a tick depends on."""

    store: Store
    send: Callable[[RoundMessage], None]
    agent_grace_ms: int


async def tick(
    dispatcher: DispatcherContext,
    *,
    next_within_ms: int | None = None,
    handle: Callable[[Store, str, Cause], Awaitable[None]] | None = None,
) -> int | None:
    """Sweep the due runs, and admit queued ones. Return when the next tick is needed, if ever.

    A caller that ticks at least every `next_within_ms` lets the store notice its own stalls.
    """
    schedule = dispatcher.store.schedule
    due_runs = await schedule.sweep(
        most=BATCH,
        grace_ms=dispatcher.agent_grace_ms,
        max_crashes=MAX_CRASHES,
        next_within_ms=next_within_ms,
    )
    try:
        admitted = await schedule.admit(most=BATCH)
    except StoreFull:  # runs wait for room, and can still be ended
        admitted = Admitted(messages=[])
    for message in admitted.messages:
        dispatcher.send(message)
    for run_id, cause in due_runs:
        await (handle or handle_due_run)(dispatcher.store, run_id, cause)
    is_cut_short = len(admitted.messages) >= BATCH
    return dispatcher.store.clock.now_ms() if is_cut_short else admitted.next_due_ms


async def handle_due_run(store: Store, run_id: str, cause: Cause) -> None:
    """End or reopen a run that no worker holds. That needs none of the agent's code."""
    try:
        if cause in ("ended", "cancel"):
            await store.runs.cold.restore(run_id)
        journal = await Journal.open(store, run_id)
        run = journal.run
        if run.ledger.delegations and not await journal.join_children():
            return
        inbox = await journal.read_inbox()
        lost_by = (await store.runs.header(run_id)).lost_by if run.ledger.in_flight else None
        journal.extend(_next_entries(run, cause, inbox, store.clock.now_ms(), lost_by))
        if run.ending or journal.has_uncommitted:  # an ended run's due time needs setting anew
            await journal.commit()
            logger.info("due run handled", run_id=run_id, state=run.state, cause=cause)
    except Fenced:
        pass  # someone else got there first
    except StoreUnavailable:
        raise
    except Exception:
        # One unreadable run must not hold up the rest. It falls due again.
        logger.exception("could not handle a due run", run_id=run_id)


def _next_entries(
    run: Run, cause: Cause, inbox: Inbox, now_ms: int, lost_by: str | None
) -> Iterator[log.Entry]:
    """The entries that end or reopen the run. It may have moved on, so the cause is rechecked."""
    if inbox.cancelled_by:
        if run.ending and not run.handoff_open and inbox.messages:
            yield from handoffs.reopen(run, inbox.messages)  # its old ending is no answer
        else:
            yield from inbox.messages
        if (run.ending is None or run.handoff_open) and run.state != "user_cancel":
            yield from endings.end(run, endings.cancelled(inbox.cancelled_by), now_ms, lost_by)
    elif run.ending and inbox.messages and not handoffs.blocks_messages(run):
        yield from handoffs.reopen(run, inbox.messages)
    elif run.ending is None and (stop := _stop_for(run, cause, now_ms)):
        yield from endings.end(run, stop, now_ms, lost_by)
    elif run.handoff_open and handoffs.has_expired(run, now_ms):
        yield from handoffs.expire(run)


def _stop_for(run: Run, cause: Cause, now_ms: int) -> log.Stop | None:
    match cause:
        case "deadline":
            return endings.out_of_time(run, now_ms)
        case "crashes":
            return endings.CRASH_LOOP
        case "gone":
            detail = f"No worker has offered the agent {run.job.agent} for a long time."
            return log.Stop(reason="fatal_error", detail=detail, source=run.job.agent)
        case "ended" | "cancel":
            return None
