"""The leases that a worker holds, and the heartbeat that keeps them."""

import asyncio
import math
from collections.abc import Sequence

from roundsman.core.manifest import Manifest, Release
from roundsman.core.rules.capacity import StoreMemory
from roundsman.store.runs.header import Lessee, RunHeader
from roundsman.store.store import Store

FRESH_MS = 1000
"""A lease is presumed only on a message younger than this."""
MAX_RENEWAL_GAP_S = 1.5
"""So a heartbeat takes a slow round's presumed lease before its message, at 3 s, is sent again."""


class Lease:
    def __init__(self, header: RunHeader) -> None:
        assert header.token is not None
        self.header = header
        self.token = header.token
        self.cancelled_by: str | None = None
        self.lost = False
        self.confirmed_at = -math.inf
        """When the last write that the store accepted was sent, on the event loop's clock."""
        self.holds_room = False
        self.has_committed = False
        self.has_mail = False
        """As of the last commit."""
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
        self.worker = worker
        self.lease_ms = lease_ms
        self.lessee = Lessee(name=worker, lease_ms=lease_ms)
        self.room: StoreMemory | None = None
        """In the store, as of the last heartbeat or commit."""
        self.release = Release.of(manifests, queues)
        self.held: dict[str, Lease] = {}
        self.queues = queues
        self._manifests = manifests
        self._tools_only = [each.name for each in manifests if each.queue not in queues]

    @property
    def may_presume(self) -> bool:
        """Not when the store is nearly full, since it stops new rounds by refusing leases."""
        return self.room is not None and self.room.is_below_watermark()

    async def offer(self, store: Store) -> None:
        """A worker that runs only an agent's tools has no say in what that agent is."""
        await store.fleet.offer(self._manifests, self._tools_only, self.release)

    async def renew(self, store: Store, slots: int, *, is_broker: bool = False) -> None:
        """Renew them all in one script. Any thread may call this, with a store of its own."""
        held = self.held.copy()
        renewal = await store.fleet.renew(
            self.worker,
            leases={token: lease.header.id for token, lease in held.items()},
            lease_ms=self.lease_ms,
            queues=self.queues,
            agents=[manifest.name for manifest in self._manifests],
            slots=slots,
            is_broker=is_broker,
            tools_only=self._tools_only,
            release=self.release,
        )
        self.room = renewal.room
        for token in (*renewal.cancelled, *renewal.lost):
            lease, by = held[token], renewal.cancelled.get(token)
            lease.interrupt.get_loop().call_soon_threadsafe(lease.note, by, by is None)
        if not renewal.manifests_known:
            await self.offer(store)
