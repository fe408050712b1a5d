"""Runs that this worker has seen lately, so that a round reads only what is new in its log."""

from collections import OrderedDict

from roundsman.store.journal import Replica, read_run
from roundsman.store.replies import Header
from roundsman.store.store import Store

MAX_RUNS = 10_000
MAX_BYTES = 64_000_000


class Replicas:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[str, Replica] = OrderedDict()
        self._bytes = 0

    async def take(self, header: Header) -> Replica:
        """A round that fails never gives its replica back, so none is ahead of the store."""
        known = self._remove(header.id)
        if known and (known.run.version, known.op) == (header.version, header.op):
            return known
        return await read_run(self._store, header.id, known)

    def keep(self, replica: Replica) -> None:
        self._remove(replica.run.id)
        self._kept[replica.run.id] = replica
        self._bytes += replica.run.content_bytes
        while len(self._kept) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._kept) > 1):
            self._remove(next(iter(self._kept)))

    def _remove(self, run_id: str) -> Replica | None:
        replica = self._kept.pop(run_id, None)
        self._bytes -= replica.run.content_bytes if replica else 0
        return replica
