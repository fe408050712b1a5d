"""Reading runs, and the writes to one that need no lease."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass

from roundsman.core.errors import Rejected
from roundsman.core.log import (
    Entry,
    InboxMessage,
    JobSubmitted,
    LateResult,
    MessageReceived,
    Record,
)
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.state.run import Run
from roundsman.core.values import digest, one_line
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action
from roundsman.core.views.summary import TITLE_CHARS
from roundsman.store.formats import dump, dump_outline, dump_record, parse
from roundsman.store.keys import scope_of
from roundsman.store.redis.connection import MAX_BLOCK_S
from roundsman.store.redis.database import Database, pairs
from roundsman.store.redis.server import Server
from roundsman.store.retention.importing import thaw
from roundsman.store.runs.header import Inbox, LogItem, RunHeader

PAGE = 200
RECORD_CHARS = 1_000_000
"""A fork's history is cut into records of about this size, so that it can be read in pages."""

_ID = re.compile(r"[A-Za-z0-9_-]{1,100}")

_REFUSALS = {
    "queue_full": "This tenant already has {} runs queued, which is its cap.",
    "outdated": "The agent {} has changed.",
    "orphan": "Run {} has stopped.",
    "key_reused": "That idempotency key was already used for another job.",
    "store_full": "With this job Redis is {}% full. The rest is kept for accepted runs.",
}


def run_id_of(packet_id: str) -> str:
    return packet_id.rpartition("-p")[0]


def no_such_run(run_id: str) -> Rejected:
    return Rejected("no_such_run", f"There is no run {run_id!r}.")


def not_a_root(header: RunHeader) -> Rejected:
    return Rejected("not_a_root", f"Run {header.id} is a sub-agent's: use {header.root_id}.")


@dataclass(frozen=True)
class Runs:
    db: Database

    def new_id(self) -> str:
        return f"run_{self.db.random_hex(10)}"

    async def submit(
        self,
        job: JobSubmitted,
        idempotency_key: str | None,
        files: Mapping[str, str],
        parent_token: str | None = None,
        history: Sequence[tuple[int, Entry]] = (),
        if_manifest: str | None = None,
    ) -> str:
        """Return the id of the run: the job's own, or that of the one which holds its key.

        `if_manifest` is for a job that was made from memory, of its agent and of the store's time.
        """
        now_ms = self.db.clock.now_ms()
        lines = list(_as_lines([(now_ms, job), *history]))
        content = [text for item in (*lines, *files.items()) for text in item]
        room = (
            StoreMemory()
            if parent_token
            else StoreMemory(*await Server(self.db).check_for_submit())
        )
        room = room._replace(used=room.used + sum(map(len, content)))
        claim = idempotency_key is not None
        asked = [job.agent, job.prompt, job.data, job.asked_limits, *files]
        answer, detail = await self.db.run(
            "submit",
            one_line(job.prompt, TITLE_CHARS),
            *content,
            durable=True,
            lines=len(lines),
            files=len(files),
            too_full=None if room.is_below_watermark() else room.percent,
            id=job.run_id,
            op=self.db.random_hex(4),
            agent=job.agent,
            tenant=job.tenant,
            scope=scope_of(job.tenant),
            queue=job.queue,
            priority=job.priority,
            ancestors=" ".join(ancestor.run_id for ancestor in job.ancestors) or None,
            parent_token=parent_token,
            heard=sum(isinstance(entry, MessageReceived) for _, entry in history) or None,
            time_ms=round(job.limits.max_seconds * 1000) if job.ancestors else None,
            claim=digest([job.tenant, idempotency_key]) if claim else None,
            job=digest(asked) if claim else None,
            remembered=if_manifest and {"manifest": if_manifest, "now": now_ms},
        )
        if answer != "ok":
            raise Rejected(answer, _REFUSALS[answer].format(detail))
        return str(detail)

    async def cancel(self, run_id: str, by: str) -> bool:
        (answer,) = await self.db.run("cancel", durable=True, id=_as_key(run_id), by=by)
        if answer == "missing":
            raise no_such_run(run_id)
        return bool(answer == "asked")

    async def send(
        self,
        run_id: str,
        message: MessageReceived,
        idempotency_key: str | None,
        *,
        seen_version: int | None = None,
        shown_version: int = 0,
        canceller: str | None = None,
    ) -> None:
        """`canceller` is the name under which the sender may itself have cancelled the run."""
        op = self.db.random_hex(8) if idempotency_key is None else digest(idempotency_key)
        answer, *detail = await self.db.run(
            "send",
            dump(InboxMessage(message=message)),
            durable=True,
            id=_as_key(run_id),
            op=op,
            seen=seen_version,
            shown=shown_version,
            canceller=canceller,
        )
        if answer in ("stopping", "stopped"):
            what = f"is being stopped by {detail[0]}" if detail else "has been stopped"
            again = "To reopen it, look at its ending and send the message again."
            raise Rejected("stopped", f"Run {run_id} {what}. {again}")
        if answer == "missing":
            raise no_such_run(run_id)
        if answer == "key_reused":
            raise Rejected(answer, "That idempotency key was already used for another message.")
        if answer == "full":
            raise Rejected(
                "inbox_full", f"Run {run_id} has too many messages that it has yet to read."
            )

    async def inbox(self, run_id: str, heard: int) -> Inbox:
        letters, cancelled_by, before_cancel = await self.db.run("inbox", id=run_id, heard=heard)
        if cancelled_by is not None:
            letters = letters[: max(0, before_cancel)]
        return Inbox(cancelled_by, [parse(InboxMessage, letter).message for letter in letters])

    async def files(self, run_id: str) -> dict[str, str]:
        return pairs(await self.db.connection.call("HGETALL", self.db.key("files", run_id)))

    async def keep_late(self, run_id: str, late: LateResult) -> None:
        attempt = f"{late.action_id}/{late.attempt}"
        await self.db.run("late", dump(late), durable=True, id=run_id, attempt=attempt)

    async def still_running(self, run_id: str, actions: Sequence[Action]) -> list[bool]:
        """For each action that was left running on a worker, whether it may still be."""
        attempts = [
            {
                "name": f"{action.id}/{action.attempts}",
                "worker": action.running_on,
                "timeout_ms": min(action.timeout_s or 0, 1e9) * 1000,
            }
            for action in actions
        ]
        (running,) = await self.db.run("still_running", id=run_id, attempts=attempts)
        return [
            bool(await self.left_running(action.child_id) if action.child_id else is_running)
            for action, is_running in zip(actions, running, strict=True)
        ]

    async def left_running(self, run_id: str) -> list[Action]:
        """The calls of a run that has ended, its sub-agents' included, that may yet take effect."""
        ids = [header.packet_id for header in await self.headers([run_id]) if header.packet_id]
        return [a for packet in await self.packets(ids) for a in packet.actions if a.may_still_act]

    async def header(self, run_id: str) -> RunHeader:
        found = await self.headers([_as_key(run_id)])
        if not found:
            raise no_such_run(run_id)
        return found[0]

    async def read_page(
        self, run_id: str, start: str, most: int = PAGE, **want: bool
    ) -> tuple[list[LogItem], str | None]:
        """About a megabyte of the log from a place on, and where the next page starts, if any."""
        lines, next_start = await self.db.run(
            "page", durable=False, id=run_id, start=start, most=most, **want
        )
        return [LogItem.read(*line) for line in lines], next_start

    async def pointed_at(self, pointer: LogItem) -> tuple[str, LogItem] | None:
        """The descendant and its line, unless that run has been erased."""
        run_id, place = pointer.text.split()
        lines, _ = await self.read_page(run_id, place, most=1)
        return (run_id, lines[0]) if lines else None

    def lines(self, run_id: str) -> AsyncIterator[LogItem]:
        """The whole log."""
        return self._read(run_id, "1-0")

    def records(
        self, run_id: str, version: int = 1, *, outline: bool = False
    ) -> AsyncIterator[LogItem]:
        """From a version on, with no live text. An `outline` has long results cut short."""
        return self._read(run_id, f"{version}-0", records=True, outline=outline)

    def records_backwards(self, run_id: str) -> AsyncIterator[LogItem]:
        return self._read(run_id, "+", records=True, backwards=True)

    async def _read(
        self, run_id: str, first: str, most: int = PAGE, **want: bool
    ) -> AsyncIterator[LogItem]:
        start: str | None = first
        while start:
            lines, after = await self.read_page(run_id, start, most, **want)
            if not (lines or after):  # archived, though another reader may have brought it back
                await self.thaw(run_id)
                lines, after = await self.read_page(run_id, start, most, **want)
            for line in lines:
                yield line
            start = after

    async def thaw(self, run_id: str) -> bool:
        """Bring a run back from the archive, if that is where it is."""
        found = await self.headers([_as_key(run_id)])
        if archived := bool(found and found[0].archived):
            await thaw(self.db, await self.header(found[0].root_id))
        return archived

    async def job(self, run_id: str) -> JobSubmitted:
        async for first in self._read(run_id, "1-0", most=1, outline=True):
            return Run.begin(parse(Record, first.text)).job
        raise no_such_run(run_id)

    async def tree(self, root_id: str) -> list[str]:
        """A root and its descendants, each after its parent."""
        below = await self.db.connection.call("LRANGE", self.db.key("tree", root_id), 0, -1)
        return [root_id, *below]

    async def await_line(self, run_id: str, version: int, position: int, seconds: float) -> None:
        """Come back when the log goes past the given place, or after a short while."""
        await self._await(self.db.key("log", run_id), f"{version}-{position}", seconds)

    async def await_ending(self, run_id: str, version: int, seconds: float) -> None:
        """The same, for an ending after that version."""
        await self._await(self.db.key("bell", run_id), f"{version}-0", seconds)

    async def _await(self, stream: str, after: str, seconds: float) -> None:
        block_ms = max(1, round(min(seconds, MAX_BLOCK_S) * 1000))
        command = ("XREAD", "COUNT", 1, "BLOCK", block_ms, "STREAMS", stream, after)
        await self.db.connection.wait(*command)

    async def packets(self, ids: list[str]) -> list[Packet]:
        """Those of the packets that exist."""
        wanted = [{"id": id, "run": run_id_of(id)} for id in map(_as_key, ids)]
        found = await self._stored_packets(wanted)
        absent = [each["run"] for each, (json, _) in zip(wanted, found, strict=True) if not json]
        for run_id in absent:
            await self.thaw(run_id)
        if absent:
            found = await self._stored_packets(wanted)
        return [await self._as_packet(json, late) for json, late in found if json is not None]

    async def _stored_packets(self, wanted: list[dict[str, str]]) -> list[tuple[str, list[str]]]:
        found: list[tuple[str, list[str]]] = []
        while len(found) < len(wanted):
            (page,) = await self.db.run("packets", packets=wanted[len(found) :])
            found += page
        return found

    async def _as_packet(self, json: str, late: list[str]) -> Packet:
        """With what has become of the attempts that were left running."""
        packet = parse(Packet, json)
        actions = list(packet.actions)
        if left := [action for action in actions if action.running_on]:
            running = await self.still_running(packet.run_id, left)
            for action in (each for each, runs in zip(left, running, strict=True) if not runs):
                over = action.model_copy(update={"may_still_act": False, "running_on": None})
                actions[actions.index(action)] = over
        late_results = [parse(LateResult, each) for each in sorted(late)]
        return packet.model_copy(update={"actions": actions, "late_results": late_results})

    async def outcome(self, run_id: str, final: bool = False) -> tuple[RunHeader, Packet | None]:
        """The header, and the packet if the run is at rest; with `final`, if no handoff is open."""
        flat, packet, late = await self.db.run("outcome", id=_as_key(run_id), final=final)
        if not flat:
            raise no_such_run(run_id)
        header = as_header(run_id, flat)
        if not header.at_rest or header.packet_id is None or (final and header.handoff):
            return header, None
        if packet:
            return header, await self._as_packet(packet, late)
        if not (found := await self.packets([header.packet_id])):
            raise no_such_run(run_id)
        return header, found[0]

    async def headers(self, ids: list[str]) -> list[RunHeader]:
        (hashes,) = await self.db.run("look", ids=ids)
        return [as_header(id, flat) for id, flat in zip(ids, hashes, strict=True) if flat]


def as_header(run_id: str, flat: list[str]) -> RunHeader:
    return RunHeader.model_validate({"id": run_id, **pairs(flat)})


def _as_lines(entries: list[tuple[int, Entry]]) -> Iterator[tuple[str, str, str, str]]:
    """A new run's log: each record's place, kind, text and outline."""
    records: list[list[tuple[int, Entry]]] = [entries[:1]]
    chars = 0
    for entry in entries[1:]:
        if chars >= RECORD_CHARS:
            records, chars = [*records, []], 0
        records[-1].append(entry)
        chars += len(dump_record([entry]))
    for version, record in enumerate(records, 1):
        yield f"{version}-0", "record", (text := dump_record(record)), dump_outline(record, text)


def _as_key(id: str) -> str:
    """Ids come from outside, and Lua cannot read every text."""
    return id if _ID.fullmatch(id) else ""
