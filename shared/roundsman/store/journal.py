"""A run that is open for writing: entries take effect at once, and are stored together."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from roundsman.core import log
from roundsman.core.cards import Card
from roundsman.core.conversation import is_deaf
from roundsman.core.counters import BY_TENANT, counts
from roundsman.core.histograms import Histogram, observed
from roundsman.core.money import cap_in_micros
from roundsman.core.packet import Packet
from roundsman.core.run import Run
from roundsman.store.formats import dump, parse
from roundsman.store.keys import SERIES_SEPARATOR
from roundsman.store.replies import Committed, Place
from roundsman.store.runs import no_such_run
from roundsman.store.store import Store


class Fenced(Exception):
    """Someone else has the run now, and this write did not happen."""


class OverBudget(Exception):
    """The store refused a hold that would pass the cap."""


@dataclass(frozen=True)
class Replica:
    """A run as of some record, and the write that made that record."""

    run: Run
    op: str


@dataclass(frozen=True)
class Write:
    """One commit, ready to be sent as many times as it takes."""

    payloads: list[str]
    arguments: dict[str, object]


class Journal:
    def __init__(self, store: Store, replica: Replica, token: str | None = None) -> None:
        self.run = replica.run
        self._store = store
        self._op = replica.op
        self._token = token
        self._entries: list[tuple[int, log.Entry]] = []
        self._counts: Counter[str] = Counter()
        self._timings: Counter[str] = Counter()
        self._packets: dict[str, Packet] = {}
        self._parcels: dict[str, str] = {}

    @classmethod
    async def open(cls, store: Store, run_id: str) -> Self:
        """Without a lease. The commit fails if anyone has leased or changed the run."""
        return cls(store, await read_run(store, run_id))

    @property
    def replica(self) -> Replica:
        return Replica(self.run, self._op)

    @property
    def has_unwritten(self) -> bool:
        return bool(self._entries)

    def add(self, entry: log.Entry) -> None:
        for series, amount in counts(self.run, entry):
            if amount:
                self._counts[SERIES_SEPARATOR.join(series)] += amount
        now_ms = self._store.clock.now_ms()
        self.run.apply(entry, now_ms)
        self._entries.append((now_ms, entry))
        if isinstance(entry, log.Ended | log.Resolved | log.Claimed):
            packet = Packet.of(self.run)
            self._packets[packet.id] = packet
            if isinstance(entry, log.Ended):
                self._parcels[packet.id] = packet.id
            elif packet.is_last_word:
                self._parcels[packet.id] = f"{packet.id}-closed"

    def time(self, histogram: Histogram, label: str, ms: int) -> None:
        """Counted with the next commit."""
        for series, amount in observed(histogram, label, ms):
            if amount:
                self._timings[SERIES_SEPARATOR.join(series)] += amount

    def extend(self, entries: Iterable[log.Entry]) -> None:
        for entry in entries:
            self.add(entry)

    async def commit(self, place: Place, due_ms: int | None = None) -> str | None:
        """Store what was added, and leave the run in `place`. Return who cancelled it, if any."""
        return (await self.send(self.seal(place, due_ms))).cancelled_by

    def seal(self, place: Place, due_ms: int | None = None, queue: str | None = None) -> Write:
        run, packets = self.run, [(packet, Card.of(packet)) for packet in self._packets.values()]
        # Who wrote this version: a lease's token is random already.
        self._op = self._token[-8:] if self._token else self._store.link.random_hex(4)
        write = Write(
            [
                dump(log.Record(entries=tuple(self._entries))),
                *(dump(each) for pair in packets for each in pair),
            ],
            {
                "id": run.id,
                "token": self._token,
                "version": run.version,
                "op": self._op,
                "place": place,
                "due": run.ending.expires_at_ms if run.ending else due_ms,
                "deadline": run.deadline_ms,
                "state": run.state,
                "rounds": run.rounds,
                "heard": len(run.messages),
                "packet": run.ending.packet_id if run.ending else None,
                "handoff": run.handoff_open or None,
                "deaf": is_deaf(run) or None,
                "spent": run.meter.own_micros,
                "queue": queue or (None if self._token else run.job.queue),
                "held": run.meter.held_micros,
                "cap": cap_in_micros(run.limits.max_cost_usd),
                "counts": {**self._counts, **self._timings},
                "usage": {s: n for s, n in self._counts.items() if s.startswith(BY_TENANT)},
                "month": self._store.link.month(),
                "packets": [self._filing(packet, card) for packet, card in packets],
            },
        )
        run.version += 1
        self._entries, self._packets, self._parcels = [], {}, {}
        self._counts.clear()
        self._timings.clear()
        return write

    def _filing(self, packet: Packet, card: Card) -> dict[str, object]:
        parcel = {"parcel": self._parcels[packet.id]} if packet.id in self._parcels else {}
        where = {"reason": packet.reason, "group": card.group}
        return {"id": packet.id, "open": not packet.final, **where, **parcel}

    async def send(self, write: Write, replicated: bool = False) -> Committed:
        link = self._store.link
        answer, cancelled = await link.call("commit", write.arguments, write.payloads, replicated)
        if answer == "fenced":
            raise Fenced(self.run.id)
        if answer == "over_budget":
            raise OverBudget(self.run.id)
        return Committed(must_send=answer == "sent", cancelled_by=cancelled)

    async def stream(self, position: int, deltas: log.Deltas) -> None:
        await self._store.link.run(
            "stream", dump(deltas), id=self.run.id, token=self._token, position=position
        )


async def read_run(store: Store, run_id: str, known: Replica | None = None) -> Replica:
    """Build a run from its log, reading only what `known` has not seen."""
    lines = [line async for line in store.runs.records(run_id, known.run.version if known else 1)]
    if known and not (lines and lines[0].op == known.op):
        # After a failover, the log may have taken another course from an earlier record.
        return await read_run(store, run_id)
    if not lines:
        raise no_such_run(run_id)

    unseen = lines[1:] if known else lines
    records = [parse(log.Record, line.text) for line in unseen]
    run = known.run if known else Run.begin(records[0])
    run.replay(records)
    return Replica(run, lines[-1].op)
