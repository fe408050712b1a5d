"""The scheduler's loop, which ticks when something falls due or when it is woken."""

import asyncio
import secrets
import time
from contextlib import suppress

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.fleet import FleetStats
from roundsman.store.schedule import Cause
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.tick import BATCH, DispatcherContext, handle_due_run, tick

IDLE_S = 0.5
OUTAGE_PAUSE_S = 0.25
STALL_MS = 1000
"""A gap this long between ticks counts as a stall of the store, in which no lease expires."""
MAX_HANDLED_AT_ONCE = 16
HEALTHY_SILENCE_S = 5
REPORTER_TERM_MS = 5000

logger = get_logger(__name__)


class Scheduler:
    """A background task that ticks for as long as the process lives."""

    def __init__(self, dispatcher: DispatcherContext) -> None:
        self._dispatcher = dispatcher
        self._name = secrets.token_hex(6)
        self._ticked_at = self._elected_at = -float("inf")
        self._handling: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(MAX_HANDLED_AT_ONCE)

    @property
    def is_healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < HEALTHY_SILENCE_S

    async def stats(self) -> FleetStats | None:
        """The fleet's stats, or None if another dispatcher is elected to report them."""
        fleet = self._dispatcher.store.fleet
        elected = await fleet.elect_reporter(self._name, REPORTER_TERM_MS)
        return await fleet.stats() if elected else None

    async def resign(self) -> None:
        """Stop being the reporter, so that another dispatcher can take over at once."""
        with suppress(StoreUnavailable):
            await self._dispatcher.store.fleet.elect_reporter(self._name, term_ms=0)

    async def run_forever(self) -> None:
        checked = failing = False
        while True:
            try:
                if not checked:
                    await self._dispatcher.store.server.check()
                await self._once()
                checked, failing = True, False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, StoreUnavailable | SetupError)
                    logger.error("tick failed", error=str(error), exc_info=not expected)
                checked, failing = False, True
                await asyncio.sleep(OUTAGE_PAUSE_S)

    async def _handle_later(self, store: Store, run_id: str, cause: Cause) -> None:
        """Handle a due run in the background, so that a long log holds up no other run."""

        async def when_a_slot_is_free() -> None:
            try:
                async with self._slots:
                    with suppress(StoreUnavailable):  # the run falls due again
                        await handle_due_run(store, run_id, cause)
            finally:
                del self._handling[run_id]

        if run_id not in self._handling:
            self._handling[run_id] = asyncio.create_task(when_a_slot_is_free())

    async def _once(self) -> None:
        store = self._dispatcher.store
        if len(self._handling) >= BATCH:  # or a mass cancel would pile up tasks without bound
            await asyncio.wait(self._handling.values(), timeout=IDLE_S)
        next_due_ms = await tick(
            self._dispatcher, next_within_ms=STALL_MS, handle=self._handle_later
        )
        self._ticked_at = time.monotonic()
        if self._ticked_at - self._elected_at > 1:
            await store.fleet.elect_reporter(self._name, REPORTER_TERM_MS)
            self._elected_at = self._ticked_at
        due_in_s = IDLE_S if next_due_ms is None else (next_due_ms - store.clock.now_ms()) / 1000
        if due_in_s > 0:
            await store.schedule.await_wake(min(due_in_s, IDLE_S))
