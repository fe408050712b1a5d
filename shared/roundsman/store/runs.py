"""Reading runs, and the writes to one that need no lease."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from roundsman.core.cards import TITLE_CHARS
from roundsman.core.errors import Rejected
from roundsman.core.log import Entry, Heard, LateResult, Letter, Record, Submitted
from roundsman.core.packet import Packet
from roundsman.core.run import Run
from roundsman.core.values import digest, one_line
from roundsman.store.connection import MAX_BLOCK_S
from roundsman.store.formats import dump, dump_record, parse
from roundsman.store.keys import scope_of
from roundsman.store.link import Link, pairs
from roundsman.store.replies import Header, Inbox, Line
from roundsman.store.restoring import thaw

PAGE = 200

_ID = re.compile(r"[A-Za-z0-9_-]{1,100}")

_REFUSALS = {
    "queue_full": "This tenant already has {} runs queued, which is its cap.",
    "outdated": "The agent {} has changed.",
    "orphan": "Run {} has stopped.",
    "key_reused": "That idempotency key was already used for another job.",
    "store_full": "Redis is {}% full, and the rest is kept for the runs that it has accepted.",
    "store_evicts": "Redis may evict runs (maxmemory-policy is {}): set it to noeviction.",
}


def run_id_of(packet_id: str) -> str:
    return packet_id.rpartition("-p")[0]


def no_such_run(run_id: str) -> Rejected:
    return Rejected("no_such_run", f"There is no run {run_id!r}.")


def not_a_root(header: Header) -> Rejected:
    return Rejected("not_a_root", f"Run {header.id} is a sub-agent's: use {header.root_id}.")


@dataclass(frozen=True)
class Runs:
    link: Link

    def new_id(self) -> str:
        return f"run_{self.link.random_hex(10)}"

    async def submit(
        self,
        job: Submitted,
        idempotency_key: str | None,
        files: Mapping[str, str],
        parent_token: str | None = None,
        history: Sequence[tuple[int, Entry]] = (),
        if_manifest: str | None = None,
    ) -> str:
        """Return the id of the run: the job's own, or that of the one which holds its key.

        `if_manifest` is for a job that was made from memory, of its agent and of the store's time.
        """
        now_ms = self.link.clock.now_ms()
        record = dump_record([(now_ms, job), *history])
        claim = idempotency_key is not None
        asked = [job.agent, job.prompt, job.data, job.asked_limits, *files]
        answer, detail = await self.link.run(
            "submit",
            record,
            one_line(job.prompt, TITLE_CHARS),
            *(text for pair in files.items() for text in pair),
            durable=True,
            id=job.run_id,
            op=self.link.random_hex(4),
            agent=job.agent,
            tenant=job.tenant,
            scope=scope_of(job.tenant),
            queue=job.queue,
            priority=job.priority,
            ancestors=" ".join(ancestor.run_id for ancestor in job.ancestors) or None,
            parent_token=parent_token,
            heard=sum(isinstance(entry, Heard) for _, entry in history) or None,
            time_ms=round(job.limits.max_seconds * 1000) if job.ancestors else None,
            claim=digest([job.tenant, idempotency_key]) if claim else None,
            job=digest(asked) if claim else None,
            remembered=if_manifest and {"manifest": if_manifest, "now": now_ms},
        )
        if answer != "ok":
            raise Rejected(answer, _REFUSALS[answer].format(detail))
        return str(detail)

    async def cancel(self, run_id: str, by: str) -> bool:
        (answer,) = await self.link.run("cancel", id=_as_key(run_id), by=by)
        if answer == "missing":
            raise no_such_run(run_id)
        return bool(answer == "asked")

    async def send(self, run_id: str, message: Heard, idempotency_key: str | None) -> None:
        op = self.link.random_hex(8) if idempotency_key is None else digest(idempotency_key)
        letter = dump(Letter(message=message))
        (answer,) = await self.link.run("send", letter, durable=True, id=_as_key(run_id), op=op)
        if answer == "missing":
            raise no_such_run(run_id)
        if answer == "key_reused":
            raise Rejected(answer, "That idempotency key was already used for another message.")
        if answer == "full":
            raise Rejected(
                "inbox_full", f"Run {run_id} has too many messages that it has yet to read."
            )

    async def inbox(self, run_id: str, heard: int) -> Inbox:
        letters, cancelled_by, before_cancel = await self.link.run("inbox", id=run_id, heard=heard)
        if cancelled_by is not None:
            letters = letters[: max(0, before_cancel)]
        return Inbox(cancelled_by, [parse(Letter, letter).message for letter in letters])

    async def files(self, run_id: str) -> dict[str, str]:
        return pairs(await self.link.connection.call("HGETALL", self.link.key("files", run_id)))

    async def keep_late(self, run_id: str, late: LateResult) -> None:
        attempt = f"{late.action_id}/{late.attempt}"
        await self.link.run("late", dump(late), id=run_id, attempt=attempt)

    async def header(self, run_id: str) -> Header:
        found = await self.headers([_as_key(run_id)])
        if not found:
            raise no_such_run(run_id)
        return found[0]

    async def page(self, run_id: str, version: int, position: int, most: int = PAGE) -> list[Line]:
        """Lines of the log, from the given place on."""
        log_key, start = self.link.key("log", run_id), f"{version}-{position}"
        items = await self.link.connection.call("XRANGE", log_key, start, "+", "COUNT", most)
        return [as_line(id, fields) for id, fields in items]

    async def pointed_at(self, pointer: Line) -> tuple[str, Line] | None:
        """The descendant and its line, unless that run has been erased."""
        run_id, place = pointer.text.split()
        items = await self.link.connection.call(
            "XRANGE", self.link.key("log", run_id), place, place
        )
        return (run_id, as_line(*items[0])) if items else None

    async def lines(self, run_id: str, version: int = 1) -> AsyncIterator[Line]:
        """The log from the given version on."""
        position = 0
        while True:
            page = await self._thawed_page(run_id, version, position, PAGE)
            for line in page:
                yield line
            if len(page) < PAGE:
                return
            version, position = page[-1].version, page[-1].position + 1

    async def _thawed_page(self, run_id: str, version: int, position: int, most: int) -> list[Line]:
        if page := await self.page(run_id, version, position, most):
            return page
        await self.thaw(run_id)  # archived, though another reader may have just brought it back
        return await self.page(run_id, version, position, most)

    def records(self, run_id: str, version: int = 1) -> AsyncIterator[Line]:
        """The same, without the live text between the records."""
        return (line async for line in self.lines(run_id, version) if line.position == 0)

    async def records_backwards(self, run_id: str) -> AsyncIterator[Line]:
        log_key, end = self.link.key("log", run_id), "+"
        while True:
            read = partial(self.link.connection.call, "XREVRANGE", log_key, end, "-", "COUNT", PAGE)
            if not (items := await read()):
                await self.thaw(run_id)
                if not (items := await read()):
                    return
            for id, fields in items:
                end = f"({id}"
                if (line := as_line(id, fields)).position == 0:
                    yield line

    async def thaw(self, run_id: str) -> bool:
        """Bring a run back from the archive, if that is where it is."""
        found = await self.headers([_as_key(run_id)])
        if archived := bool(found and found[0].archived):
            await thaw(self.link, await self.header(found[0].root_id))
        return archived

    async def job(self, run_id: str) -> Submitted:
        if not (first := await self._thawed_page(run_id, 1, 0, most=1)):
            raise no_such_run(run_id)
        return Run.begin(parse(Record, first[0].text)).job

    async def tree(self, root_id: str) -> list[str]:
        """A root and its descendants, each after its parent."""
        below = await self.link.connection.call("LRANGE", self.link.key("tree", root_id), 0, -1)
        return [root_id, *below]

    async def await_line(self, run_id: str, version: int, position: int, seconds: float) -> None:
        """Come back when the log goes past the given place, or after a short while."""
        await self._await(self.link.key("log", run_id), f"{version}-{position}", seconds)

    async def await_ending(self, run_id: str, version: int, seconds: float) -> None:
        """The same, for an ending after that version."""
        await self._await(self.link.key("bell", run_id), f"{version}-0", seconds)

    async def _await(self, stream: str, after: str, seconds: float) -> None:
        block_ms = max(1, round(min(seconds, MAX_BLOCK_S) * 1000))
        command = ("XREAD", "COUNT", 1, "BLOCK", block_ms, "STREAMS", stream, after)
        await self.link.connection.wait(*command)

    async def packets(self, ids: list[str]) -> list[Packet]:
        """Those of the packets that exist."""
        wanted = [{"id": id, "run": run_id_of(id)} for id in map(_as_key, ids)]
        (found,) = await self.link.run("packets", packets=wanted)
        absent = [each["run"] for each, (json, _) in zip(wanted, found, strict=True) if not json]
        for run_id in absent:
            await self.thaw(run_id)
        if absent:
            (found,) = await self.link.run("packets", packets=wanted)
        return [_as_packet(packet, late) for packet, late in found if packet is not None]

    async def outcome(self, run_id: str, final: bool = False) -> tuple[Header, Packet | None]:
        """The header, and the packet if the run is at rest; with `final`, if no handoff is open."""
        flat, packet, late = await self.link.run("outcome", id=_as_key(run_id), final=final)
        if not flat:
            raise no_such_run(run_id)
        header = as_header(run_id, flat)
        if not header.at_rest or header.packet_id is None or (final and header.handoff):
            return header, None
        found = [_as_packet(packet, late)] if packet else await self.packets([header.packet_id])
        if not found:
            raise no_such_run(run_id)
        return header, found[0]

    async def headers(self, ids: list[str]) -> list[Header]:
        (hashes,) = await self.link.run("look", ids=ids)
        return [as_header(id, flat) for id, flat in zip(ids, hashes, strict=True) if flat]


def as_header(run_id: str, flat: list[str]) -> Header:
    return Header.model_validate({"id": run_id, **pairs(flat)})


def _as_packet(json: str, late: list[str]) -> Packet:
    late_results = [parse(LateResult, each) for each in sorted(late)]
    return parse(Packet, json).model_copy(update={"late_results": late_results})


def _as_key(id: str) -> str:
    """Ids come from outside, and Lua cannot read every text."""
    return id if _ID.fullmatch(id) else ""


def as_line(id: str, fields: list[str]) -> Line:
    version, position = map(int, id.split("-"))
    return Line(version, position, kind=fields[0], text=fields[1], op=pairs(fields).get("op", ""))
