"""A run that is open for writing: entries take effect at once, and are stored together."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from roundsman.core import log
from roundsman.core.money import cap_in_micros
from roundsman.core.rules import sub_agents
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.rules.handoffs import blocks_messages
from roundsman.core.state.run import Run
from roundsman.core.views.metrics import BY_TENANT, Histogram, Series, counts, observed
from roundsman.core.views.packet import Packet
from roundsman.core.views.summary import HandoffSummary
from roundsman.store.formats import dump, dump_outline, dump_record, parse
from roundsman.store.keys import SERIES_SEPARATOR
from roundsman.store.runs import no_such_run
from roundsman.store.runs.header import Committed, Lessee, LogItem, Place
from roundsman.store.store import Store


class Fenced(Exception):
    """Someone else has the run now, and this write did not happen."""


class OverBudget(Exception):
    """The store refused a hold that would pass the cap."""


class Replica(NamedTuple):
    """A run as of some record, and the write that made that record."""

    run: Run
    op: str
    chars: int = 0
    """Of its records as they are stored."""


class Write(NamedTuple):
    """One commit, ready to be sent as many times as it takes."""

    arguments: dict[str, object]
    payloads: list[str]
    durable: bool


class Journal:
    def __init__(
        self, store: Store, replica: Replica, token: str | None = None, taker: Lessee | None = None
    ) -> None:
        """With a `taker`, the lease is only presumed, and the first commit takes it."""
        self.run, self._op, self._chars = replica
        self._store = store
        self._token = token
        self._taker = taker
        self._was_writing = False
        self._entries: list[tuple[int, log.Entry]] = []
        self._counts: dict[str, int] = {}
        self._usage: dict[str, int] = {}
        self._packets: dict[str, Packet] = {}
        self._parcels: dict[str, str] = {}

    @classmethod
    async def open(cls, store: Store, run_id: str) -> Self:
        """Without a lease, and with long results cut short.

        The commit fails if anyone has leased or changed the run.
        """
        return cls(store, await read_run(store, run_id, outline=True))

    @property
    def replica(self) -> Replica:
        return Replica(self.run, self._op, self._chars)

    @property
    def stored_bytes(self) -> int:
        return self._chars

    @property
    def has_unwritten(self) -> bool:
        return bool(self._entries)

    def add(self, *entries: log.Entry) -> None:
        run, now_ms = self.run, self._store.clock.now_ms()
        for entry in entries:
            if amounts := counts(run, entry):
                self._count(amounts)
            run.apply(entry, now_ms)
            self._entries.append((now_ms, entry))
            if run.ending and isinstance(entry, log.ChangesPacket):
                self._file_packet(entry)

    def extend(self, entries: Iterable[log.Entry]) -> None:
        """Each is applied before the next is taken."""
        for entry in entries:
            self.add(entry)

    def time(self, histogram: Histogram, label: str, ms: int) -> None:
        """Counted with the next commit."""
        self._count(observed(histogram, label, ms))

    def _count(self, amounts: Iterable[tuple[Series, int]]) -> None:
        for series, amount in amounts:
            if amount:
                name = SERIES_SEPARATOR.join(series)
                self._counts[name] = total = self._counts.get(name, 0) + amount
                if series[0] in BY_TENANT:
                    self._usage[name] = total

    def _file_packet(self, cause: log.Entry) -> None:
        packet = Packet.of(self.run)
        self._packets[packet.id] = packet
        if isinstance(cause, log.RunEnded):
            self._parcels[packet.id] = packet.id
        elif isinstance(cause, log.HandoffResolved) and packet.is_last_word:
            self._parcels[packet.id] = f"{packet.id}-closed"

    async def commit(
        self, place: Place, due_ms: int | None = None, *, heard_all: bool = False
    ) -> None:
        """Store what was added, and leave the run in `place`.

        With `heard_all`, it is fenced out if the run has a message that is not in its log.
        """
        write = self.seal(place, due_ms)
        write.arguments["heard_all"] = heard_all
        await self.send(write)

    def seal(self, place: Place, due_ms: int | None = None, queue: str | None = None) -> Write:
        run, db = self.run, self._store.db
        # Who wrote this version: a lease's token has a random end.
        self._op = self._token[-8:] if self._token else db.random_hex(4)
        arguments: dict[str, object] = {
            "id": run.id,
            "version": run.version,
            "op": self._op,
            "place": place,
            "state": run.state,
            "rounds": run.rounds,
            "heard": len(run.messages),
            "spent": run.meter.own_micros,
            "held": run.meter.held_micros,
            "cap": cap_in_micros(run.limits.max_cost_usd),
            "counts": self._counts,
            "usage": self._usage,
            "month": db.month(),
        }
        writing = any(a.in_flight and a.effect != "read" for a in run.latest_actions)
        if_any = {
            "room": run.limits.max_payload_bytes if writing else None,
            "token": self._token,
            "worker": self._taker,
            "due": due_ms,
            "deadline": run.deadline_ms,
            "queue": queue if self._token else queue or run.job.queue,
        }
        payloads = [record := dump_record(self._entries), dump_outline(self._entries, record)]
        if run.ending or self._packets:
            if_any |= self._ending(payloads)
        arguments |= {name: value for name, value in if_any.items() if value is not None}

        delegating = any(isinstance(entry, log.ChildRequested) for _, entry in self._entries)
        run.version += 1
        self._chars += len(payloads[0])
        self._entries, self._counts, self._usage, self._taker = [], {}, {}, None
        # A write's intent and its outcome, the intent to start a child, a hold on money, and what a
        # person is told is done.
        acting = writing or self._was_writing or delegating
        durable = acting or run.meter.held_micros > 0 or not self._token
        self._was_writing = writing
        return Write(arguments, payloads, durable)

    def _ending(self, payloads: list[str]) -> dict[str, Any]:
        """What the store needs to know of endings. Each packet and its card join the payloads."""
        run, filings = self.run, []
        for packet in self._packets.values():
            card = HandoffSummary.of(packet)
            payloads += dump(packet), dump(card)
            parcel = {"parcel": self._parcels[packet.id]} if packet.id in self._parcels else {}
            where = {"reason": packet.reason, "group": card.group}
            filings.append({"id": packet.id, "open": not packet.final, **where, **parcel})
        self._packets, self._parcels = {}, {}
        facts = {"packets": filings, "handoff": run.handoff_open, "deaf": blocks_messages(run)}
        if run.ending:
            facts |= {"packet": run.ending.packet_id, "due": run.ending.expires_at_ms}
        return facts

    async def send(self, write: Write) -> Committed:
        found = await self._store.db.run_with("commit", *write)
        answer, cancelled_by, mail, holds_room, room = found
        if answer == "fenced":
            raise Fenced(self.run.id)
        if answer == "over_budget":
            raise OverBudget(self.run.id)
        return Committed(
            answer == "sent", cancelled_by, bool(mail), bool(holds_room), StoreMemory(*room)
        )

    async def stream(self, position: int, deltas: log.Deltas) -> None:
        await self._store.db.run(
            "stream", dump(deltas), id=self.run.id, token=self._token, position=position
        )


async def read_run(
    store: Store,
    run_id: str,
    known: Replica | None = None,
    lines: Sequence[LogItem] = (),
    *,
    outline: bool = False,
) -> Replica:
    """Build a run from its log, reading only what `known` has not seen.

    `lines` are the records from its last one on, if the caller has them.
    """
    first = known.run.version if known else 1
    lines = lines or [line async for line in store.runs.records(run_id, first, outline=outline)]
    if known and not (lines and lines[0].op == known.op):
        # After a failover, the log may have taken another course from an earlier record.
        return await read_run(store, run_id)
    if not lines:
        raise no_such_run(run_id)

    unseen = lines[1:] if known else lines
    records = [parse(log.Record, line.text) for line in unseen]
    run = known.run if known else Run.begin(records[0])
    run.replay(records)
    chars = sum(len(line.text) for line in unseen) + (known.chars if known else 0)
    return Replica(run, lines[-1].op, chars)


async def rejoin_children(store: Store, journal: Journal) -> bool:
    """Only once all are over. Return whether they are."""
    run, actions = journal.run, journal.run.delegations
    headers = await store.runs.headers([action.child_id for action in actions])
    if not all(header.is_over for header in headers):
        return False
    children = {each.id: (await Journal.open(store, each.id)).run for each in headers}
    for action in actions:
        journal.extend(sub_agents.rejoin(run, action, children.get(action.child_id)))
    return True
