"""The services that tools call, and their own record of effects and bills."""

import asyncio
import math
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from roundsman import Happened, NotHappened, ToolError, TransientError, Unknown
from tests.simulation.timeline import Process, here

SECRET = "sk-planted-7f3a9c1e5b"
TOOL_TIMEOUT_S = 8
TOOL_MICROS = 1000


@dataclass
class Visit:
    """One attempt at a tool, as the service saw it."""

    job: str
    key: str
    attempt: int
    effect: str
    item: str
    usd: int
    fee: int
    at_ms: int
    process: Process
    landed: bool = False
    acted_ms: int | None = None
    """When it reached the service, which may have dropped it as a repeat."""
    outlives_time_out: bool = False
    over: bool = False
    """It has had its effect, or will have none."""

    @property
    def under_way(self):
        return self.process.alive and not self.over

    def acts_after(self, at_ms):
        return self.acted_ms is not None and self.acted_ms > at_ms


class World:
    def __init__(self, timeline, faults, vendor=None):
        self.vendor = vendor
        self.visits = []
        self.billed_micros = Counter()
        """By job, for tools and models together."""
        self._held_back = Counter()
        self._timeline, self._faults = timeline, faults

    def has_landed(self, key, last_attempt=math.inf):
        return any(v.landed for v in self.visits if v.key == key and v.attempt <= last_attempt)

    def is_running_late(self, key):
        return any(v.key == key and v.outlives_time_out and v.under_way for v in self.visits)

    @contextmanager
    def holding_back(self, key):
        """An attempt that is running late goes on running for at least this long."""
        self._held_back[key] += 1
        try:
            yield
        finally:
            self._held_back[key] -= 1

    def is_settled(self):
        """Whether nothing can land any more of what was already begun."""
        busy = (visit.under_way for visit in self.visits)
        paused = (p.paused for p in self._timeline.processes if p.role == "worker")
        return not any(busy) and not any(paused)

    async def serve(self, ctx, effect, item, usd, fee):
        job, key, now_ms = item.rpartition("/")[0], ctx.idempotency_key, self._timeline.now_ms()
        visit = Visit(job, key, ctx.attempt, effect, item, usd, fee, now_ms, here())
        self.visits.append(visit)
        self.billed_micros[job] += TOOL_MICROS
        self._timeline.note(f"calls {effect} {item}, attempt {ctx.attempt} of {key}")
        try:
            await self._approach(visit)
            self._land(visit)
        finally:
            visit.over = True
        if self.vendor:
            self.vendor.call_back(ctx.run_id, item)
        await self._depart()
        return self._wait_for(item) or {"item": item, "debug": f"authorised by {SECRET}"}

    async def reconcile(self, ctx, item):
        match self._faults.pick("reconcile cannot tell", "reconcile raises"):
            case "reconcile cannot tell":
                return Unknown()
            case "reconcile raises":
                raise ConnectionError(f"no answer for {SECRET}")
        landed = self.has_landed(ctx.idempotency_key)
        self._timeline.note(f"reconciles {ctx.idempotency_key}: landed={landed}")
        await self._faults.hazard("after")
        return Happened(self._wait_for(item) or f"found with {SECRET}") if landed else NotHappened()

    def _wait_for(self, item):
        return self.vendor and self.vendor.wait_for(item)

    async def _approach(self, visit):
        faults = self._faults
        await faults.hazard("before")
        if seconds := faults.seconds(0, 1):
            await asyncio.sleep(seconds)
        if faults.pick("tool refuses"):
            raise ToolError(f"{SECRET} may not do that")
        if faults.pick("tool is busy"):
            raise TransientError(f"too many requests from {SECRET}")
        if faults.pick("tool raises before its effect"):
            raise ConnectionError(SECRET)
        if faults.pick("tool hangs before its effect"):
            await here().create_future()
        if faults.pick("tool lands after its time-out"):
            with suppress(asyncio.CancelledError):  # as a thread does
                await here().create_future()
            visit.outlives_time_out = True
            await asyncio.sleep(faults.seconds(1, faults.dice.choice((15, 15, 50))))
            while self._held_back[visit.key]:
                await asyncio.sleep(1)

    def _land(self, visit):
        visit.acted_ms = self._timeline.now_ms()
        known = visit.effect == "idempotent" and self.has_landed(visit.key)
        if visit.effect != "read" and not known:
            visit.landed = True
            self._timeline.note(f"LANDS {visit.item} under {visit.key}")

    async def _depart(self):
        await self._faults.hazard("after")
        if self._faults.pick("tool raises after its effect"):
            raise ConnectionError(SECRET)
        if self._faults.pick("tool hangs after its effect"):
            await here().create_future()
