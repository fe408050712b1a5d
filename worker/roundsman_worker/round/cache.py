"""Runs that this worker has seen lately, so that a round reads only what is new in its log."""

import asyncio
from collections import OrderedDict
from typing import NamedTuple

from roundsman.store.journal import Replica
from roundsman.store.runs.header import RunHeader

MAX_RUNS = 10_000
MAX_BYTES = 64_000_000


class Kept(NamedTuple):
    replica: Replica
    at_ms: int
    quiet_lease: RunHeader | None
    """Its last round's, if a turn comes next and there was no news for it."""


class Replicas:
    """A round that fails never gives its replica back, so none is ahead of the store."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Kept] = OrderedDict()
        self._bytes = 0
        self.on_their_way: dict[str, asyncio.Event] = {}
        """Runs whose round is making its last write. Their next message may outrun its reply."""

    async def peek(self, run_id: str) -> Kept | None:
        if arrival := self.on_their_way.get(run_id):
            await arrival.wait()
        return self._kept.get(run_id)

    def take(self, run_id: str) -> Replica | None:
        if (kept := self._kept.pop(run_id, None)) is None:
            return None
        self._bytes -= _size(kept.replica)
        return kept.replica

    def keep(self, kept: Kept) -> None:
        run = kept.replica.run
        self.take(run.id)
        self._kept[run.id] = kept
        self._bytes += _size(kept.replica)
        while len(self._kept) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._kept) > 1):
            self.take(next(iter(self._kept)))


def _size(replica: Replica) -> int:
    return replica.chars + sum(map(len, replica.run.files.values()))
