"""What the store says once it is all over, read afresh."""

from dataclasses import dataclass

from roundsman import AsyncRunHandle, Event, Packet
from roundsman.core.log import Record
from roundsman.core.money import MICROS_PER_USD
from roundsman.core.run import Run
from roundsman.scrubbing import Scrubber
from roundsman.store.formats import parse
from roundsman.store.journal import read_run
from roundsman.store.link import pairs
from roundsman.store.replies import Header


def micros(usd):
    return round(usd * MICROS_PER_USD)


@dataclass(frozen=True)
class StoredRun:
    header: Header
    replayed: Run
    versions: list[int]
    entries: list
    packets: list[Packet]
    events: list[Event]

    @classmethod
    async def read(cls, store, run_id):
        header = await store.runs.header(run_id)
        lines = [line async for line in store.runs.records(run_id)]
        packets = await store.runs.packets(await _ids(store, "packet", f"{run_id}-"))
        follow = AsyncRunHandle(store, run_id, Scrubber()).events
        return cls(
            header,
            replayed=(await read_run(store, run_id)).run,
            versions=[line.version for line in lines],
            entries=[entry for line in lines for _, entry in parse(Record, line.text).entries],
            packets=packets,
            events=[event async for event in follow()] if header.at_rest else [],
        )

    def logged(self, kind):
        return [entry for entry in self.entries if entry.kind == kind]


@dataclass(frozen=True)
class Stored:
    runs: list[StoredRun]
    counters: dict[tuple, int]
    handoffs: list[str]
    scheduled: dict[str, list[str]]
    """The members of the due, queued and admitted sets."""

    @classmethod
    async def read(cls, store):
        call, key = store.link.connection.call, store.link.key
        counters = pairs(await call("HGETALL", key("counters")))
        return cls(
            runs=[await StoredRun.read(store, id) for id in await _ids(store, "run")],
            counters={tuple(series.split("|")): int(n) for series, n in counters.items()},
            handoffs=await call("ZRANGE", key("handoffs", "*:all"), 0, -1),
            scheduled={
                "due": await call("ZRANGE", key("due"), 0, -1),
                "queued": await call("ZRANGE", key("turns", "default"), 0, -1),
                "admitted": sorted(await call("SMEMBERS", key("admitted", "default"))),
            },
        )

    def counted(self, name):
        """A counter's totals that are not zero, by their labels."""
        return {series[1:]: n for series, n in self.counters.items() if series[0] == name and n}


async def _ids(store, name, start=""):
    found = await store.link.connection.call("KEYS", store.link.key(name, f"{start}*"))
    ids = (key.removeprefix(store.link.key(name, "")) for key in found)
    return sorted(ids, key=lambda id: (len(id), id))
