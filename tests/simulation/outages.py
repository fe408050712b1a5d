"""What befalls the store as a whole: it goes down, stalls, or loses what it had not synced."""

import asyncio

from tests.simulation.faults import LEASE_S
from tests.simulation.timeline import here

RESPITE_S = 2
"""Between two outages, so that whoever waited through the first is heard."""
LONGEST_UNSYNCED_S = 4


class Outages:
    def __init__(self, connection, timeline, faults, carried):
        self.down_until_s = self.stalled_until_s = 0
        self.losses = 0
        self.lost = []
        """The commands that were carried out, and then undone."""
        self._connection, self._timeline, self._faults = connection, timeline, faults
        self._carried = carried
        self._synced = None
        """How many of the carried commands will be kept, while the rest will not."""
        self._respite_until_s = 0

    @property
    def is_syncing(self):
        return self._synced is None

    def may_begin(self):
        faults, now_s = self._faults, here().time()
        if now_s < self._respite_until_s or not self.is_syncing:
            return
        match faults.pick("store goes down", "store stalls", "store loses unsynced writes"):
            case "store goes down":
                self._go_down(faults.seconds(1, 30))
            case "store stalls":
                self.stalled_until_s = now_s + faults.seconds(1, 2 * LEASE_S)
                self._respite_until_s = self.stalled_until_s + RESPITE_S
            case "store loses unsynced writes":
                self._connection.save()
                self._synced = len(self._carried)
                self._timeline.outside.call_later(faults.seconds(0, LONGEST_UNSYNCED_S), self._lose)

    async def wait_out_stall(self):
        while (left_s := self.stalled_until_s - here().time()) > 0:
            await asyncio.sleep(left_s + self._faults.seconds(0.001, 0.1))

    async def wait_out_any(self):
        while (left_s := max(self.down_until_s, self.stalled_until_s) - here().time()) > 0:
            await asyncio.sleep(left_s + self._faults.seconds(0.001, 0.25))

    async def keeps_all_so_far(self):
        """Wait until the answer is known. Meanwhile, others can read what will be lost."""
        will_keep = self.is_syncing
        while not self.is_syncing:
            await asyncio.sleep(0.5)
        return will_keep

    def _go_down(self, seconds):
        self.down_until_s = here().time() + seconds
        self._respite_until_s = self.down_until_s + RESPITE_S
        for process in self._timeline.processes:
            process.suffer(seconds)

    def _lose(self):
        if self._timeline.over:
            return
        self._connection.restore()
        lost = self._carried[self._synced :]
        del self._carried[self._synced :]
        self._timeline.note(f"the store restarts without its last {len(lost)} commands")
        self.lost += lost
        self.losses, self._synced = self.losses + 1, None
        self._go_down(self._faults.seconds(0, 2))
