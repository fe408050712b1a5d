"""Ticks for as long as the process lives: when something falls due, or at once when woken."""

import asyncio
import secrets
import time
from contextlib import suppress

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.fleet import FleetStats
from roundsman.store.schedule import Cause
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.tick import BATCH, DispatcherContext, attend, tick

IDLE_S = 0.5
OUTAGE_PAUSE_S = 0.25
STALL_MS = 1000
"""With no tick for this long, the store is taken to have stalled, which costs no lease."""
MAX_ATTENDED = 16
HEALTHY_SILENCE_S = 5
REPORTER_TERM_MS = 5000

logger = get_logger(__name__)


class Scheduler:
    def __init__(self, dispatcher: DispatcherContext) -> None:
        self._dispatcher = dispatcher
        self._name = secrets.token_hex(6)
        self._ticked_at = self._elected_at = -float("inf")
        self._attending: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(MAX_ATTENDED)

    @property
    def is_healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < HEALTHY_SILENCE_S

    async def stats(self) -> FleetStats | None:
        """None unless this dispatcher is the one that reports."""
        fleet = self._dispatcher.store.fleet
        elected = await fleet.elect_reporter(self._name, REPORTER_TERM_MS)
        return await fleet.stats() if elected else None

    async def resign(self) -> None:
        """So that the next dispatcher reports at once."""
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

    async def _attend_later(self, store: Store, run_id: str, cause: Cause) -> None:
        """A run may take long to read, and no other waits for that."""

        async def in_turn() -> None:
            try:
                async with self._turns:
                    with suppress(StoreUnavailable):  # the run falls due again
                        await attend(store, run_id, cause)
            finally:
                del self._attending[run_id]

        if run_id not in self._attending:
            self._attending[run_id] = asyncio.create_task(in_turn())

    async def _once(self) -> None:
        store = self._dispatcher.store
        if len(self._attending) >= BATCH:  # or a mass cancel would be swept up faster than it ends
            await asyncio.wait(self._attending.values(), timeout=IDLE_S)
        next_due_ms = await tick(
            self._dispatcher, next_within_ms=STALL_MS, attend_to=self._attend_later
        )
        self._ticked_at = time.monotonic()
        if self._ticked_at - self._elected_at > 1:
            await store.fleet.elect_reporter(self._name, REPORTER_TERM_MS)
            self._elected_at = self._ticked_at
        due_in_s = IDLE_S if next_due_ms is None else (next_due_ms - store.clock.now_ms()) / 1000
        if due_in_s > 0:
            await store.schedule.await_wake(min(due_in_s, IDLE_S))
