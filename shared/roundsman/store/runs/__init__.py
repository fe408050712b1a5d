"""Submitting, cancelling and reading runs, and the other writes that need no lease."""

import hashlib
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, Literal, NamedTuple

from roundsman.core.errors import Rejected
from roundsman.core.log import (
    InboxMessage,
    JobSubmitted,
    LateResult,
    MessageReceived,
    Record,
    Signal,
    TimedEntry,
)
from roundsman.core.log.states import SUCCESSES
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.state.run import Run
from roundsman.core.values import digest
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action
from roundsman.core.views.snapshot import IdempotencyKey, LogLine, RunCopy
from roundsman.store.content import Kind
from roundsman.store.formats import dump, dump_record, parse
from roundsman.store.header import NewRun, RunHeader
from roundsman.store.redis.connection import MAX_BLOCK_S
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Hash, Reply
from roundsman.store.redis.server import Server
from roundsman.store.retention.cold import ColdRuns
from roundsman.store.signals import Request, Signals

PAGE = 200
RECORD_CHARS = 1_000_000
"""A fork's history is cut into records of about this size, so that it can be read in pages."""

_ID = re.compile(r"[A-Za-z0-9_-]{1,100}")
_ALSO_ASKED = {"tags", "model", "history", "start_at_ms"}


class LogItem(NamedTuple):
    """One item of a run's log, not yet parsed."""

    version: int
    position: int
    """0 for a record. Live text, and pointers to descendants' items, follow it."""
    kind: Kind
    text: str
    op: str
    """The id of the commit that wrote it or, if the run has been packed since, its last record."""


class LogPage(Reply):
    items: list[LogItem]
    next_start: str | None = None
    cold: RunHeader | None = None


class Extras(Reply):
    """What a run has beside its log and its packets."""

    files: Hash
    """Its attachments in base64, by digest."""
    late: Hash
    """Its late results, by attempt."""
    cold: RunHeader | None = None


class Inbox(NamedTuple):
    messages: list[MessageReceived]
    """Those that wait to be read. If there is a cancel, only those that came before it."""
    cancelled_by: str | None


class _StoredInbox(Reply):
    messages: list[str]
    cancelled_by: str | None = None


class _StoredPacket(Reply):
    packet: str | None = None
    late: Hash
    cold: RunHeader | None = None


class _Submitted(Reply):
    refusal: Literal["key_reused", "orphan", "store_full", "queue_full"] | None = None
    run_id: str = ""
    max_queued: int = 0


class _Sent(Reply):
    refusal: Literal["missing", "key_reused", "stopped", "inbox_full"] | None = None
    stopping_by: str | None = None


def run_id_of(packet_id: str) -> str:
    return packet_id.rpartition("-p")[0]


def no_such_run(run_id: str) -> Rejected:
    return Rejected("no_such_run", f"There is no run {run_id!r}.")


@dataclass(frozen=True)
class Runs:
    db: Database

    @cached_property
    def cold(self) -> ColdRuns:
        return ColdRuns(self.db, self._find)

    @cached_property
    def signals(self) -> Signals:
        return Signals(self.db)

    def new_id(self) -> str:
        return f"run_{self.db.random_hex(10)}"

    async def submit(
        self,
        job: JobSubmitted,
        idempotency_key: str | None,
        files: Mapping[str, str],
        parent_token: str | None = None,
        history: Sequence[TimedEntry] = (),
        step: Literal["check", "store"] | None = None,
    ) -> str:
        """Return the id of the run: the job's own, or that of the one which holds its key.

        It can be done in two steps. `check` stores nothing, and `store` no longer asks for room.
        """
        key = None
        if idempotency_key is not None:
            asked = [job.agent, job.prompt, job.data, job.asked_limits, *files]
            # Only if any is set, so that the keys of format 1 still match.
            if more := job.model_dump(include=_ALSO_ASKED, exclude_defaults=True):
                asked.append(more)
            key = IdempotencyKey(key=digest([job.tenant, idempotency_key]), job=digest(asked))
        lines = list(_as_lines([(self.db.clock.now_ms(), job), *history]))
        new = NewRun(RunCopy(lines=lines, files=dict(files), claim=key))
        memory = StoreMemory() if parent_token else await Server(self.db).check_for_submit()
        memory = memory._replace(used=memory.used + sum(map(len, new.content)))
        reply = await self.db.run(
            "runs/submit",
            _Submitted,
            *(() if step == "check" else new.content),
            durable=step != "check",
            step=step,
            run=new.args,
            op=self.db.random_hex(4),
            parent_token=parent_token,
            is_full=not memory.is_below_watermark(),
        )
        if reply.refusal is None:
            return reply.run_id
        messages = {
            "key_reused": "That idempotency key was already used for another job.",
            "orphan": "The parent run has stopped.",
            "store_full": f"With this job Redis is {memory.percent}% full. "
            "The rest is kept for accepted runs.",
            "queue_full": f"This tenant already has {reply.max_queued} runs queued, "
            "which is its cap.",
        }
        raise Rejected(reply.refusal, messages[reply.refusal])

    async def cancel(self, run_id: str, by: str) -> bool:
        """Return False if the run was already over."""
        outcome = await self.db.run("runs/cancel", str, durable=True, id=_as_key(run_id), by=by)
        if outcome == "missing":
            raise no_such_run(run_id)
        return outcome == "asked"

    def request(
        self, run_id: str, idempotency_key: str | None, sent: MessageReceived | Signal
    ) -> Request:
        op = self.db.random_hex(8) if idempotency_key is None else digest(idempotency_key)
        if isinstance(sent, Signal):
            return Request(run_id, op, digest([sent.name, sent.action_id, sent.payload]))
        return Request(run_id, op, _digest_of(sent))

    async def send(
        self,
        request: Request,
        message: MessageReceived,
        *,
        seen_version: int | None = None,
        shown_version: int = 0,
        canceller: str | None = None,
    ) -> None:
        """`canceller` is the name under which the sender may itself have cancelled the run."""
        run_id = request.run_id
        reply = await self.db.run(
            "runs/send",
            _Sent,
            dump(InboxMessage(message=message)),
            durable=True,
            id=_as_key(run_id),
            op=request.op,
            digest=request.digest,
            successes=dict.fromkeys(SUCCESSES, True),
            seen=seen_version,
            shown=shown_version,
            canceller=canceller,
        )
        if reply.refusal == "missing":
            raise no_such_run(run_id)
        if reply.refusal:
            by = reply.stopping_by
            stopped = f"is being stopped by {by}" if by else "has been stopped"
            messages = {
                "stopped": f"Run {run_id} {stopped}. "
                "To reopen it, look at its ending and send the message again.",
                "key_reused": "That idempotency key was already used for another message.",
                "inbox_full": f"Run {run_id} has too many messages that it has yet to read.",
            }
            raise Rejected(reply.refusal, messages[reply.refusal])

    async def inbox(self, run_id: str, already_read: int) -> Inbox:
        stored = await self.db.run("runs/inbox", _StoredInbox, id=run_id, read=already_read)
        messages = [parse(InboxMessage, json).message for json in stored.messages]
        return Inbox(messages, stored.cancelled_by)

    async def files(self, run_id: str) -> dict[str, str]:
        """The run's attachments in base64, by digest."""
        return (await self.extras(run_id)).files

    async def extras(self, run_id: str) -> Extras:
        while (extras := await self.db.run("runs/read_extras", Extras, id=run_id)).cold:
            if content := await self.cold.content(extras.cold):
                return Extras.model_construct(files=content.files, late=content.late | extras.late)
        return extras

    async def keep_late_result(self, run_id: str, late: LateResult) -> None:
        attempt = f"{late.action_id}/{late.attempt}"
        await self.db.run(
            "runs/late_result", NoneType, dump(late), durable=True, id=run_id, attempt=attempt
        )

    async def still_running(self, run_id: str, actions: Sequence[Action]) -> set[str]:
        """Of actions that were left running on a worker, the ids of those that may still be."""
        attempts = [
            {
                "name": _last_attempt(action),
                "worker": action.running_on,
                "timeout_ms": min(action.timeout_s or 0, 1e9) * 1000,
            }
            for action in actions
            if not action.child_id
        ]
        running = await self.db.run("runs/still_running", list[str], id=run_id, attempts=attempts)
        below = {a.id for a in actions if a.child_id and await self.left_running(a.child_id)}
        return below | {name.partition("/")[0] for name in running}

    async def left_running(self, run_id: str) -> list[Action]:
        """The calls of a run that has ended, its sub-agents' included, that may yet take effect."""
        ids = [header.packet_id for header in await self.headers([run_id]) if header.packet_id]
        return [a for packet in await self.packets(ids) for a in packet.actions if a.may_still_act]

    # Headers

    async def headers(self, ids: list[str]) -> list[RunHeader]:
        """The headers of those runs that exist."""
        return await self.db.run("runs/read_headers", list[RunHeader], ids=ids)

    async def header(self, run_id: str) -> RunHeader:
        if found := await self._find(run_id):
            return found
        raise no_such_run(run_id)

    async def _find(self, run_id: str) -> RunHeader | None:
        return next(iter(await self.headers([_as_key(run_id)])), None)

    async def tree(self, root_id: str) -> list[str]:
        """A root and its descendants, each after its parent."""
        return [root_id, *await self.db.call("LRANGE", self.db.key("tree", root_id), 0, -1)]

    # The log

    async def read_page(self, run_id: str, start: str, most: int = PAGE, **want: bool) -> LogPage:
        """About a megabyte of the log. `want` may set `backwards`, `records` and `outline`."""
        args: dict[str, Any] = {"id": run_id, "start": start, "most": most, **want}
        while (page := await self.db.run("runs/read_log", LogPage, **args)).cold:
            if content := await self.cold.content(page.cold):
                lines, next_start = content.page(start, most, want)
                items = [LogItem(*line, page.cold.op) for line in lines]
                return LogPage(items=items, next_start=next_start)
        return page

    async def read_log(
        self, run_id: str, first: str = "1-0", most: int = PAGE, **want: bool
    ) -> AsyncIterator[LogItem]:
        start: str | None = first
        while start:
            page = await self.read_page(run_id, start, most, **want)
            for item in page.items:
                yield item
            start = page.next_start

    def records(
        self, run_id: str, version: int = 1, *, outline: bool = False
    ) -> AsyncIterator[LogItem]:
        """The records from a version on. In an `outline`, long results are cut short."""
        return self.read_log(run_id, f"{version}-0", records=True, outline=outline)

    async def job(self, run_id: str) -> JobSubmitted:
        async for first in self.read_log(run_id, most=1, outline=True):
            return Run.begin(parse(Record, first.text)).job
        raise no_such_run(run_id)

    async def pointed_at(self, pointer: LogItem) -> tuple[str, LogItem] | None:
        """The descendant's id and its item, unless that run has been erased."""
        run_id, item_id = pointer.text.split()
        items = (await self.read_page(run_id, item_id, most=1)).items
        return (run_id, items[0]) if items else None

    async def await_item(
        self, run_id: str, version: int, position: int, seconds: float = MAX_BLOCK_S
    ) -> LogItem | None:
        """Wait a short while for the item after that one. Return it, if it is more live text."""
        after = f"{version}-{position}"
        match await self._await_stream(self.db.key("log", run_id), after, seconds):
            case [[_, [[item_id, ["deltas", text, *_]]]]] if item_id == f"{version}-{position + 1}":
                return LogItem(version, position + 1, "deltas", text, "")
        return None

    async def await_ending(self, run_id: str, version: int, seconds: float) -> None:
        """Return when the run ends after that version, or after a short while."""
        await self._await_stream(self.db.key("ending_signal", run_id), f"{version}-0", seconds)

    async def _await_stream(self, stream: str, after: str, seconds: float) -> Any:
        block_ms = max(1, round(min(seconds, MAX_BLOCK_S) * 1000))
        command = ("XREAD", "COUNT", 1, "BLOCK", block_ms, "STREAMS", stream, after)
        return await self.db.connection.wait(*command)

    # Packets

    async def packets(self, ids: list[str]) -> list[Packet]:
        """Those of the packets that exist."""
        found = []
        for id, stored in zip(ids, await self._stored_packets(ids), strict=True):
            if packet := await self._packet(id, stored):
                found.append(packet)
        return found

    async def outcome(self, run_id: str, final: bool = False) -> tuple[RunHeader, Packet | None]:
        """The header, and the packet if the run is at rest; with `final`, if no handoff is open."""
        header = await self.header(run_id)
        if not header.at_rest or header.packet_id is None or (final and header.handoff):
            return header, None
        if found := await self.packets([header.packet_id]):
            (packet,) = found
            was_resumed_meanwhile = header.handoff and packet.final and not packet.is_last_word
            return header, None if was_resumed_meanwhile else packet
        # Between the two reads, the run was erased, or Redis lost an ending that was not confirmed.
        return await self.header(run_id), None

    async def _stored_packets(self, ids: list[str]) -> list[_StoredPacket]:
        wanted = [{"id": id, "run": run_id_of(id)} for id in map(_as_key, ids)]
        found: list[_StoredPacket] = []
        while rest := wanted[len(found) :]:
            found += await self.db.run("runs/read_packets", list[_StoredPacket], packets=rest)
        return found

    async def _packet(self, id: str, stored: _StoredPacket) -> Packet | None:
        while stored.cold:
            if content := await self.cold.content(stored.cold):
                json, late = content.packets.get(id), content.late | stored.late
                return await self._up_to_date(json, late) if json else None
            (stored,) = await self._stored_packets([id])
        return await self._up_to_date(stored.packet, stored.late) if stored.packet else None

    async def _up_to_date(self, json: str, late: Mapping[str, str]) -> Packet:
        """A stored packet, with what has become of the attempts that were left running."""
        packet, over = parse(Packet, json), {"may_still_act": False, "running_on": None}
        actions = packet.actions
        if left := [action for action in actions if action.running_on]:
            silent = [a for a in left if a.child_id or _last_attempt(a) not in late]
            running = await self.still_running(packet.run_id, silent)
            actions = [a if a.id in running else a.model_copy(update=over) for a in actions]
        late_results = [parse(LateResult, each) for each in sorted(late.values())]
        return packet.model_copy(update={"actions": actions, "late_results": late_results})


def _as_lines(entries: list[TimedEntry]) -> Iterator[LogLine]:
    """A new run's log, in records of about `RECORD_CHARS`."""
    records, chars = [entries[:1]], 0
    for entry in entries[1:]:
        if chars >= RECORD_CHARS:
            records, chars = [*records, []], 0
        records[-1].append(entry)
        chars += len(dump_record([entry]))
    for version, record in enumerate(records, 1):
        yield LogLine(version=version, record=Record(entries=tuple(record)))


def _last_attempt(action: Action) -> str:
    """The name under which it would leave a late result."""
    return f"{action.id}/{action.attempts}"


def _as_key(id: str) -> str:
    """Ids come from outside, and Lua cannot read every text."""
    return id if _ID.fullmatch(id) else ""


def _digest_of(message: MessageReceived) -> str:
    """Tells a retry from another message. It is stored, so it stays as format 1 made it."""
    text = InboxMessage(format=1, message=message).model_dump_json(
        exclude={"message": {"from_inbox"}}
    )
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
