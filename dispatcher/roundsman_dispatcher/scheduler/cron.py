"""Fires the cron schedules that are due. Any number of dispatchers may do so at once.

It runs beside the tick, so that a thousand firings at midnight hold up no run that is under way.
"""

import asyncio
from functools import partial

from roundsman.core.errors import StoreUnavailable
from roundsman.core.schedules import plan
from roundsman.runtime.logs import get_logger
from roundsman.store.cron import DueSchedule
from roundsman.store.store import Store

BATCH = 64
IDLE_S = 1
"""How soon a dispatcher sees a schedule that is new or resumed."""

logger = get_logger(__name__)


async def fire_due(store: Store) -> int | None:
    """Deal with every schedule that is due. Return when the next one is, if ever."""
    while True:
        taken = await store.cron.take_due(BATCH)
        await store.each(partial(_deal_with, store), taken.due)
        next_due_ms = taken.next_due_ms
        if not taken.due and (next_due_ms is None or next_due_ms > store.clock.now_ms()):
            return next_due_ms


async def _deal_with(store: Store, due: DueSchedule) -> None:
    try:
        steps = plan(due.spec, due.after_ms, due.now_ms)
        fired = await store.cron.carry_out(due, steps)
    except StoreUnavailable:
        raise
    except Exception:
        # One schedule that cannot fire must not hold up the rest. It falls due again.
        logger.exception("could not fire a schedule", schedule=due.id)
        return
    match fired.outcome:
        case "stale" | "missing":
            return
        case "queue_full" | "store_full":
            logger.warning("firing held up", schedule=due.id, why=fired.outcome)
            return
        case "started":
            logger.info("schedule fired", schedule=due.id, run_id=fired.run_id)
        case "skipped":
            logger.warning("firing skipped", schedule=due.id, not_ended=fired.run_id)
    if steps.missed:
        logger.warning("firings missed", schedule=due.id, count=steps.missed)


class Timekeeper:
    """A background task that fires schedules for as long as the process lives."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def run_forever(self) -> None:
        while True:
            due_ms = None
            try:
                due_ms = await fire_due(self._store)
            except StoreUnavailable:
                pass  # the scheduler reports it
            except Exception:
                logger.exception("could not read the schedules")
            due_in_s = IDLE_S if due_ms is None else self._store.clock.seconds_until(due_ms)
            await asyncio.sleep(min(due_in_s, IDLE_S))
