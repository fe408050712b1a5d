"""The party that a waiting call has asked for something, and that signals when it is ready."""

import asyncio
from dataclasses import dataclass
from functools import partial

from roundsman import Rejected, WaitFor
from roundsman_worker.round.context import retry_store

WAITS = "~"
"""At the end of an item, it has the tool wait for a signal."""
TIMEOUT_S = 15


@dataclass
class Callback:
    run_id: str
    item: str
    asked_ms: int
    accepted_ms: int | None = None


class Vendor:
    def __init__(self, cluster):
        self.callbacks = []
        self._cluster, self._dice = cluster, cluster.faults.dice

    def wait_for(self, item):
        return WaitFor(item, timeout_s=TIMEOUT_S, result=str) if item.endswith(WAITS) else None

    def call_back(self, run_id, item):
        """Before the tool has returned, in good time, about when the wait times out, or never."""
        if not self.wait_for(item) or any(each.item == item for each in self.callbacks):
            return
        self.callbacks.append(callback := Callback(run_id, item, self._cluster.timeline.now_ms()))
        pause_s = self._dice.choice((0, 3, TIMEOUT_S + self._dice.uniform(-0.2, 0.2), None))
        for _ in range(0 if pause_s is None else self._dice.choice((1, 2))):
            self._cluster.timeline.new_process("client").spawn(self._signal(callback, pause_s))

    async def _signal(self, callback, pause_s):
        await asyncio.sleep(pause_s)
        run, item = self._cluster.client.run(callback.run_id), callback.item
        try:
            await retry_store(partial(run.signal, item, f"ready: {item}", idempotency_key=item))
        except Rejected as refusal:
            if refusal.code not in ("stopped", "conflict"):
                raise
        else:
            callback.accepted_ms = callback.accepted_ms or self._cluster.timeline.now_ms()
