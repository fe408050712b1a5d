"""The leases that a worker holds, and the heartbeat that renews them."""

import asyncio
import math
from collections.abc import Sequence

from roundsman.core.manifest import Manifest, Release
from roundsman.core.rules.capacity import StoreMemory
from roundsman.store.header import RunHeader
from roundsman.store.store import Store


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
        self.held: dict[str, Lease] = {}
        self.memory: StoreMemory | None = None
        """Redis's memory, as of the last heartbeat or commit."""
        self._manifests = manifests
        self._tools_only = [each.name for each in manifests if each.queue not in queues]

    async def register(self, store: Store) -> None:
        """Publish the agents. A worker that runs only an agent's tools replaces no manifest."""
        await store.fleet.register(self._manifests, self._tools_only, self.release)

    async def renew(self, store: Store, slots: int) -> None:
        """Renew them all in one script. Any thread may call this, with a store of its own."""
        held = self.held.copy()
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
