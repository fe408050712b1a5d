"""Ticks for as long as the process lives: when something falls due, or at once when woken."""

import asyncio
import secrets
import time
from contextlib import suppress

from roundsman.core.errors import StoreUnavailable
from roundsman.logs import get_logger
from roundsman.store.replies import Census
from roundsman_dispatcher.tick import Desk, tick

IDLE_S = 0.5
OUTAGE_PAUSE_S = 0.25
PATIENCE_S = 1.5
"""After an outage, live workers get this long to renew before their leases are taken over."""
HEALTHY_SILENCE_S = 5
REPORTER_TERM_MS = 5000

logger = get_logger(__name__)


class Upkeep:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._name = secrets.token_hex(6)
        self._ticked_at = self._claimed_at = -float("inf")

    @property
    def is_healthy(self) -> bool:
        return time.monotonic() - self._ticked_at < HEALTHY_SILENCE_S

    async def census(self) -> Census | None:
        """None unless this dispatcher is the one that reports."""
        fleet = self._desk.store.fleet
        elected = await fleet.claim_reporting(self._name, REPORTER_TERM_MS)
        return await fleet.census() if elected else None

    async def resign(self) -> None:
        """So that the next dispatcher reports at once."""
        with suppress(StoreUnavailable):
            await self._desk.store.fleet.claim_reporting(self._name, term_ms=0)

    async def run_forever(self) -> None:
        store, back_at, failing = self._desk.store, None, False
        while True:
            try:
                if back_at is None:
                    await store.server.check()
                    back_at = time.monotonic()
                patient_s = max(0.0, back_at + PATIENCE_S - time.monotonic())
                await self._once(patient_ms=round(patient_s * 1000))
                failing = False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, StoreUnavailable)
                    logger.error("tick failed", error=str(error), exc_info=not expected)
                back_at, failing = None, True
                await asyncio.sleep(OUTAGE_PAUSE_S)

    async def _once(self, patient_ms: int) -> None:
        store = self._desk.store
        next_due_ms = await tick(self._desk, patient_ms=patient_ms)
        self._ticked_at = time.monotonic()
        if self._ticked_at - self._claimed_at > 1:
            await store.fleet.claim_reporting(self._name, REPORTER_TERM_MS)
            self._claimed_at = self._ticked_at
        due_in_s = IDLE_S if next_due_ms is None else (next_due_ms - store.clock.now_ms()) / 1000
        if due_in_s > 0:
            await store.schedule.await_wake(min(due_in_s, IDLE_S))
