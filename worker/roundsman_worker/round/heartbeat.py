"""The leases that a worker holds, and the heartbeat that renews them."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence

from roundsman.core.manifest import HOST_QUEUE, Manifest, Release
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.values import digest
from roundsman.store.header import RunHeader
from roundsman.store.store import Store

SHARE_FACTOR, SHARE_MARGIN = 1.25, 16
"""How far over its share a worker may be, since a run that moves must be read from its start."""


class Lease:
    def __init__(self, header: RunHeader) -> None:
        assert header.token is not None
        self.header, self.token = header, header.token
        self.cancelled_by: str | None = None
        self.lost = False
        self.confirmed_at = -math.inf
        """When the last commit that the store accepted was sent, on the event loop's clock."""
        self.holds_room = False
        self.interrupt: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the run is cancelled or the lease is lost."""
        self.note(header.cancelled_by)

    def note(self, cancelled_by: str | None = None, lost: bool = False) -> None:
        self.cancelled_by = self.cancelled_by or cancelled_by
        self.lost |= lost
        if (cancelled_by or lost) and not self.interrupt.done():
            self.interrupt.set_result(None)


class Leases:
    def __init__(
        self, worker: str, lease_ms: int, queues: Sequence[str], manifests: Sequence[Manifest]
    ) -> None:
        self.worker, self.lease_ms, self.queues = worker, lease_ms, queues
        self.release = Release.of(manifests, queues)
        self.queue = f"{HOST_QUEUE}worker-{digest(worker)[:12]}"
        """The worker's own queue in the broker, by which a run stays where its log is cached."""
        self.held: dict[str, Lease] = {}
        self._held_by_queue: Counter[str] = Counter()
        self._slots = 0
        self.memory: StoreMemory | None = None
        """Redis's memory, as of the last heartbeat or commit."""
        self._manifests = manifests
        self._tools_only = [each.name for each in manifests if each.queue not in queues]

    def add(self, lease: Lease) -> None:
        self.held[lease.token] = lease
        self._held_by_queue[lease.header.queue] += 1

    def remove(self, lease: Lease) -> None:
        del self.held[lease.token]
        self._held_by_queue[lease.header.queue] -= 1

    def may_keep(self, queue: str, load: float) -> bool:
        """Whether to run a run's next round here. `load` is the fleet's for its queue, 0 to 1."""
        if len(self.held) >= self._slots and load < 1:
            return False  # a new run could take the slot, while another worker is idle
        most = SHARE_FACTOR * load * self._slots + SHARE_MARGIN
        return self._slots > 0 and self._held_by_queue[queue] <= most

    async def register(self, store: Store) -> None:
        """Publish the agents. A worker that runs only an agent's tools replaces no manifest."""
        await store.fleet.register(self._manifests, self._tools_only, self.release)

    async def renew(self, store: Store, slots: int) -> None:
        """Renew them all in one script. Any thread may call this, with a store of its own."""
        held, self._slots = self.held.copy(), slots
        renewal = await store.fleet.heartbeat(
            self.worker,
            leases={token: lease.header.id for token, lease in held.items()},
            lease_ms=self.lease_ms,
            queues=self.queues,
            agents=[manifest.name for manifest in self._manifests],
            slots=slots,
            tools_only=self._tools_only,
            release=self.release,
        )
        self.memory = renewal.memory
        for token, by in (dict.fromkeys(renewal.lost) | dict(renewal.cancelled)).items():
            held[token].interrupt.get_loop().call_soon_threadsafe(held[token].note, by, by is None)
        if not renewal.is_registered:
            await self.register(store)
