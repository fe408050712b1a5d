"""Puts a snapshot into Redis: back from an archive, or in from another store."""

from functools import partial

from roundsman.core.errors import ArchiveUnavailable, Rejected
from roundsman.core.log import InboxMessage
from roundsman.core.money import cap_in_micros
from roundsman.core.rules.handoffs import blocks_messages
from roundsman.core.state.run import Run
from roundsman.core.values import Json, one_line
from roundsman.core.views.packet import Packet
from roundsman.core.views.snapshot import LogLine, RunCopy, Snapshot
from roundsman.core.views.summary import TITLE_CHARS, HandoffSummary
from roundsman.store.formats import dump, dump_outline
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.redis.database import Database
from roundsman.store.retention.files import Archive
from roundsman.store.runs.header import RunHeader


async def archives(db: Database) -> list[Archive]:
    urls = await db.connection.call("SMEMBERS", db.key("archives"))
    return [Archive(url, db.prefix) for url in sorted(urls)]


async def read_archived(db: Database, root: RunHeader) -> Snapshot:
    problems = []
    for archive in await archives(db):
        try:
            return await db.offload(partial(archive.get, root.id, root.version))
        except Exception as error:  # each file system has errors of its own
            problems.append(f"{archive.url} ({type(error).__name__}: {error})")
    where = " or ".join(problems)
    raise ArchiveUnavailable(f"Run {root.id} is archived, and cannot be read from {where}.")


async def thaw(db: Database, root: RunHeader) -> None:
    load = _Load()
    for copy in (await read_archived(db, root)).runs:
        load.add_content(copy, *copy.fold())
    await db.run("thaw", *load.payloads, runs=load.runs)


async def import_snapshot(db: Database, snapshot: Snapshot) -> None:
    load = _Load()
    for copy in snapshot.runs:
        copy = copy.resumable(snapshot.taken_at_ms, db.clock.now_ms(), snapshot.source_went_on)
        run, packets = copy.fold()
        load.add_content(copy, run, packets)
        load.add_standing(copy, run, packets)
    op = db.random_hex(4)
    (done,) = await db.run("import", *load.payloads, durable=True, runs=load.runs, op=op)
    if not done:
        raise Rejected("run_exists", f"This store already has run {snapshot.run_id}.")


class _Load:
    """Payloads for the script, and how many of each kind belong to each run."""

    def __init__(self) -> None:
        self.payloads: list[str] = []
        self.runs: list[dict[str, Json]] = []

    def add_content(self, copy: RunCopy, run: Run, packets: list[Packet]) -> None:
        self.runs.append({"id": run.id, "version": run.version})
        self._add("lines", [_as_stored(line) for line in copy.lines])
        self._add("files", list(copy.files.items()))
        self._add("late", [(f"{late.action_id}/{late.attempt}", dump(late)) for late in copy.late])
        self._add("packets", [(packet.id, dump(packet)) for packet in packets])

    def add_standing(self, copy: RunCopy, run: Run, packets: list[Packet]) -> None:
        """Where the run stands in the fleet."""
        fields = _header_fields(copy, run).items()
        self._add("fields", [(name, str(value)) for name, value in fields if value is not None])
        numbered = enumerate(copy.unheard, len(run.messages) + 1)
        letters = [(str(n), dump(InboxMessage(message=message))) for n, message in numbered]
        self._add("inbox", [*letters, *((f"op:{op}", said) for op, said in copy.sends.items())])
        going_on = run.ending is None or (run.handoff_open and run.state != "user_cancel")
        self.runs[-1] |= {
            "priority": run.job.priority,
            "awaited": bool(run.job.ancestors) and going_on,
        }
        if copy.claim:
            self.runs[-1]["claim"] = copy.claim.model_dump()
        if run.handoff_open:
            card = HandoffSummary.of(packets[-1])
            series = SERIES_SEPARATOR.join(("handoffs_open", card.agent, card.reason))
            filing = card.model_dump(include={"id", "reason", "group"})
            self.runs[-1]["handoff"] = {**filing, "open": True, "series": series}
            self.payloads.append(dump(card))

    def _add(self, kind: str, items: list[tuple[str, ...]]) -> None:
        self.runs[-1][kind] = len(items)
        self.payloads += [text for item in items for text in item]


def _as_stored(line: LogLine) -> tuple[str, ...]:
    """Its place, kind, text and outline."""
    place = f"{line.version}-{line.position}"
    if line.record:
        return place, "record", (text := dump(line.record)), dump_outline(line.record.entries, text)
    if line.deltas:
        return place, "deltas", dump(line.deltas), ""
    return place, "child", str(line.child), ""


def _header_fields(copy: RunCopy, run: Run) -> dict[str, object]:
    job, heard = run.job, len(run.messages)
    return {
        "agent": job.agent,
        "tenant": job.tenant,
        "scope": scope_of(job.tenant),
        "title": one_line(job.prompt, TITLE_CHARS),
        "home": job.queue,
        "queue": job.queue,
        "created": copy.records[0].entries[0][0],
        "ancestors": " ".join(ancestor.run_id for ancestor in job.ancestors) or None,
        "version": run.version,
        "state": run.state,
        "rounds": run.rounds,
        "spent": run.meter.own_micros,
        "held": 0,
        "cap": cap_in_micros(run.limits.max_cost_usd),
        "place": "ended" if run.ending else "queued",
        "packet": run.ending.packet_id if run.ending else None,
        "handoff": 1 if run.handoff_open else None,
        "deaf": 1 if blocks_messages(run) else None,
        "heard": heard,
        "sent": heard + len(copy.unheard),
        "cancel": copy.cancelled_by,
        "sent_before_cancel": heard + copy.unheard_before_cancel if copy.cancelled_by else None,
    }
