"""A run that is open for writing. Entries apply at once, and are committed together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any, Literal, NamedTuple, Self

from roundsman.core import log
from roundsman.core.rules import sub_agents
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.state.run import Run
from roundsman.core.values import Json
from roundsman.core.views import metrics
from roundsman.core.views.metrics import Series
from roundsman.core.views.packet import Packet
from roundsman.core.views.summary import HandoffSummary
from roundsman.core.views.waits import WaitNotice, notice_of
from roundsman.store.breakers import breaker_ids
from roundsman.store.formats import dump, dump_outline, dump_record, parse
from roundsman.store.header import Place, filing, state_fields
from roundsman.store.keys import SERIES_SEPARATOR
from roundsman.store.redis.scripts import Reply
from roundsman.store.runs import Inbox, LogItem, no_such_run
from roundsman.store.store import Store

MAX_RACES = 20
"""How often a write with no lease is tried, if others keep changing the run."""


class Fenced(Exception):
    """Someone else has the run now, so this commit did not happen."""


class OverBudget(Exception):
    """The store refused a hold that would pass the run's cap."""


class LoadedRun(NamedTuple):
    """A run as of some record of its log."""

    run: Run
    op: str
    """The id of the commit that wrote that record."""
    size: int = 0
    """Of its records as they are stored, in characters."""


class Commit(NamedTuple):
    """One commit, ready to be sent as many times as it takes."""

    args: dict[str, Any]
    payloads: list[str]
    durable: bool


class Committed(Reply):
    outcome: Literal["ok", "sent", "fenced", "over_budget"]
    """`sent` means that the run keeps its slot, and the caller is to send its next round."""
    load: float = 0
    """With `sent`, the share of the fleet's slots for the run's queue that are taken."""
    cancelled_by: str | None = None
    holds_room: bool = False
    """Whether there is room for the result of the write in flight, if there is one."""
    memory: StoreMemory


class Journal:
    def __init__(
        self, store: Store, loaded: LoadedRun, token: str | None = None, lease_ms: int = 0
    ) -> None:
        """Without a lease's `token`, a commit fails if anyone has leased or changed the run."""
        self.run, self._op, self.size = loaded
        self._store, self._token, self._lease_ms = store, token, lease_ms
        self._was_writing = False
        self._entries: list[log.TimedEntry] = []
        self._counts: Counter[Series] = Counter()
        self._events: list[metrics.TrendEvent] = []
        self._packets: dict[str, tuple[Packet, HandoffSummary]] = {}
        self._deliveries: dict[str, str] = {}
        self._answered: dict[str, Any] | None = None
        self._notices: list[WaitNotice] = []
        self._signals_taken: list[str] = []
        self._signals_seen: int | None = None
        self._position = 0
        self.live_text: list[log.Piece] = []
        """What live readers have yet to be sent. The next commit takes it along."""

    @classmethod
    async def open(cls, store: Store, run_id: str) -> Self:
        """Open a run with no lease, and with its long results cut short."""
        return cls(store, await read_run(store, run_id, outline=True))

    @property
    def loaded(self) -> LoadedRun:
        return LoadedRun(self.run, self._op, self.size)

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._entries)

    def add(self, *entries: log.Entry) -> None:
        self.extend(entries)

    def extend(self, entries: Iterable[log.Entry]) -> None:
        """Apply each entry before taking the next, so that a generator sees its own entries."""
        for entry in entries:
            now_ms = self._store.clock.now_ms()
            self.count(metrics.counts(self.run, entry))
            self.run.apply(entry, now_ms)
            self._entries.append((now_ms, entry))
            if self.run.ending and isinstance(entry, log.ChangesPacket):
                self._update_packet(self.run.ending, entry)
                self._events += metrics.trend_events(self.run, entry, now_ms)
            elif isinstance(entry, log.WaitOpened):
                self._notices.append(notice_of(self.run, entry))

    def count(self, amounts: Iterable[tuple[Series, int]]) -> None:
        """Add to the fleet's metrics, with the next commit."""
        for series, amount in amounts:
            if amount:
                self._counts[series] += amount

    def note_answer(self, origin: str, credential: str) -> None:
        """Tell a model's breaker that it has answered, with the next commit."""
        self._answered = breaker_ids(origin, credential)

    def take_signals(self, ids: Iterable[str], seen: int) -> None:
        """Remove these with the next commit. A run that is sent more than `seen` does not wait."""
        self._signals_taken += ids
        self._signals_seen = seen

    async def read_inbox(self) -> Inbox:
        return await self._store.runs.inbox(self.run.id, self.run.conversation.inbox_read)

    async def join_children(self) -> bool:
        """Add the results of the run's sub-agents, if all are over. Return whether they are."""
        store, actions = self._store, self.run.ledger.delegations
        headers = await store.runs.headers([action.child_id for action in actions])
        if not all(header.is_over for header in headers):
            return False
        children = {h.id: (await read_run(store, h.id, outline=True)).run for h in headers}
        for action in actions:
            self.extend(sub_agents.join(self.run, action, children.get(action.child_id)))
        return True

    async def commit(
        self, place: Place | None = None, *, read_all: bool = False, for_batch: Json = None
    ) -> None:
        """Store what was added. By default the run is then queued, unless it has ended.

        With `read_all`, the commit is fenced out if the run has a message that is not in its log.
        `for_batch` is what a person has decided about the run's batch.
        """
        commit = self.prepare(place or ("ended" if self.run.ending else "queued"))
        commit.args.update(read_all=read_all, for_batch=for_batch)
        await self.send(commit)

    def prepare(self, place: Place, due_ms: int | None = None, queue: str | None = None) -> Commit:
        """Take what was added as the next record, which is to leave the run in `place`."""
        run, record, follows = self.run, dump_record(self._entries), self._op
        # A lease's token has a random end, which tells its commits from anyone else's.
        self._op = self._token[-8:] if self._token else self._store.random_hex(4)
        is_writing = any(action.is_write for action in run.ledger.in_flight)
        counts = {SERIES_SEPARATOR.join(series): n for series, n in self._counts.items()}
        by_tenant = (SERIES_SEPARATOR.join(s) for s in self._counts if s[0] in metrics.BY_TENANT)
        args: dict[str, Any] = {
            "id": run.id,
            "version": run.version,
            "op": self._op,
            "follows": follows,
            "token": self._token,
            "lease_ms": self._lease_ms,
            "state": state_fields(run),
            "place": place,
            "due": run.ending.expires_at_ms if run.ending else due_ms,
            "queue": queue if self._token else queue or run.job.queue,
            "room": run.limits.max_payload_bytes if is_writing else None,
            "counts": counts,
            "usage": {name: counts[name] for name in by_tenant},
            "month": self._store.db.month(),
            "events": self._events or None,
            "stopping": bool(run.stop and not run.ledger.delegations) or None,
            "put_off": run.is_put_off or None,
            "answered": self._answered,
            "notices": [notice.id for notice in self._notices] or None,
            "signals_taken": self._signals_taken or None,
            "signals_seen": self._signals_seen,
            "packets": [],
        }
        payloads = [record, dump_outline(self._entries, record)]
        if self.live_text:
            args["live_text"], text = self.take_live_text()
            payloads.append(text)
        for id, (packet, summary) in self._packets.items():
            delivery = {"delivery": self._deliveries.get(id, False)}
            args["packets"].append(filing(summary, is_open=not packet.final) | delivery)
            payloads += dump(packet), dump(summary)
        payloads += map(dump, self._notices)
        # These may not be lost: a write's intent and its outcome, a hold on money, and whatever a
        # person is told has been done.
        acts = is_writing or self._was_writing or any(map(_must_last, self._entries))
        durable = acts or run.budget.held_micros > 0 or not self._token

        run.version += 1
        self.size, self._was_writing = self.size + len(record), is_writing
        self._entries, self._counts, self._packets, self._deliveries = [], Counter(), {}, {}
        self._answered, self._position, self._notices, self._signals_taken = None, 0, [], []
        self._events = []
        return Commit(args, payloads, durable)

    async def send(self, commit: Commit) -> Committed:
        committed = await self._store.db.run(
            "runs/commit", Committed, *commit.payloads, durable=commit.durable, **commit.args
        )
        if committed.outcome == "fenced":
            raise Fenced(self.run.id)
        if committed.outcome == "over_budget":
            raise OverBudget(self.run.id)
        return committed

    def take_live_text(self) -> tuple[int, str]:
        """The waiting text as an item of the log, and its position after the last record."""
        deltas, self.live_text = log.Deltas(pieces=tuple(self.live_text)), []
        self._position += 1
        return self._position, dump(deltas)

    async def append_live_text(self, position: int, text: str) -> None:
        where: dict[str, Any] = {"id": self.run.id, "token": self._token, "position": position}
        await self._store.db.run("runs/live_text", NoneType, text, **where)

    def _update_packet(self, ending: log.RunEnded, cause: log.Entry) -> None:
        packet = Packet.of(self.run)
        self._packets[packet.id] = packet, HandoffSummary.of(packet, ending.source)
        if isinstance(cause, log.RunEnded):
            self._deliveries[packet.id] = packet.id
        elif isinstance(cause, log.HandoffResolved) and packet.is_last_word:
            self._deliveries[packet.id] = f"{packet.id}-closed"


def _must_last(timed: log.TimedEntry) -> bool:
    """Whether it is the intent to start a child, or a call or wait that a person may be shown."""
    entry = timed[1]
    is_shown = isinstance(entry, log.CallValidated) and entry.verdict in ("review", "deny")
    return is_shown or isinstance(entry, log.ChildRequested | log.WaitOpened)


async def read_run(
    store: Store,
    run_id: str,
    known: LoadedRun | None = None,
    items: Sequence[LogItem] = (),
    *,
    outline: bool = False,
) -> LoadedRun:
    """Build a run from its log, reading only the records that `known` has not seen.

    `items` are the records from its last one on, if the caller already has them.
    """
    first = known.run.version if known else 1
    if not items or items[0].version != first:
        items = [item async for item in store.runs.records(run_id, first, outline=outline)]
    if known and not (items and items[0].op == known.op):
        # After a failover, the log may have taken another course from an earlier record.
        return await read_run(store, run_id)
    if not items:
        raise no_such_run(run_id)
    unseen = items[1:] if known else items
    records = [parse(log.Record, item.text) for item in unseen]
    run = known.run if known else Run.begin(records[0])
    run.replay(records)
    size = sum(len(item.text) for item in unseen) + (known.size if known else 0)
    return LoadedRun(run, items[-1].op, size)
