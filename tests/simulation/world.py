"""The services that tools call, and their own record of effects and bills."""

import asyncio
from collections import Counter
from contextlib import suppress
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
    at_ms: int
    process: Process
    landed: bool = False
    over: bool = False
    """It has had its effect, or will have none."""

    @property
    def under_way(self):
        return self.process.alive and not self.over


class World:
    def __init__(self, timeline, faults):
        self.visits = []
        self.billed_micros = Counter()
        """By job, for tools and models together."""
        self._timeline, self._faults = timeline, faults

    def has_landed(self, key):
        return any(visit.landed for visit in self.visits if visit.key == key)

    def is_settled(self, key=None):
        """Whether nothing can land any more, under this key or any, of what was already begun."""
        busy = (visit.under_way for visit in self.visits if key in (None, visit.key))
        paused = (p.paused for p in self._timeline.processes if p.role == "worker")
        return not any(busy) and not any(paused)

    async def serve(self, ctx, effect, item, usd):
        job, key, now_ms = item.rpartition("/")[0], ctx.idempotency_key, self._timeline.now_ms()
        visit = Visit(job, key, ctx.attempt, effect, item, usd, now_ms, here())
        self.visits.append(visit)
        self.billed_micros[job] += TOOL_MICROS
        self._timeline.note(f"calls {effect} {item}, attempt {ctx.attempt} of {key}")
        try:
            await self._approach()
            self._land(visit)
        finally:
            visit.over = True
        await self._depart()
        return {"item": item, "debug": f"authorised by {SECRET}"}

    async def reconcile(self, ctx):
        match self._faults.pick("reconcile cannot tell", "reconcile raises"):
            case "reconcile cannot tell":
                return Unknown()
            case "reconcile raises":
                raise ConnectionError(f"no answer for {SECRET}")
        landed = self.has_landed(ctx.idempotency_key)
        self._timeline.note(f"reconciles {ctx.idempotency_key}: landed={landed}")
        await self._faults.hazard("after")
        return Happened(f"found with {SECRET}") if landed else NotHappened()

    async def _approach(self):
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
            await asyncio.sleep(faults.seconds(1, 15))

    def _land(self, visit):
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
