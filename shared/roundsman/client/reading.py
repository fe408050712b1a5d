"""What a client reads of a run: a summary, its log, and what it has done since a packet."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import Field

from roundsman.core.delays import Delay
from roundsman.core.errors import Rejected
from roundsman.core.log import ModelResponded, Record
from roundsman.core.log.loops import CallsRequested
from roundsman.core.money import in_usd
from roundsman.core.values import Data, Json, as_datetime, cut
from roundsman.core.views.events import actions_in
from roundsman.core.views.packet import BRIEF_BYTES, Packet
from roundsman.core.views.run_view import Action
from roundsman.core.views.waits import Wait
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.runs import LogItem, Runs
from roundsman.store.runs.journal import Journal
from roundsman.store.store import Store


class RunInfo(Data):
    """A run in brief, as lists show it."""

    id: str
    parent_id: str | None
    batch_id: str | None = None
    agent: str
    tenant: str
    title: str
    """The start of the prompt."""
    tags: dict[str, str]
    queue: str
    state: str
    """`ready`, `deciding`, `executing`, `waiting`, or the reason for which it ended."""
    version: int
    rounds: int
    spend_usd: float
    created_at: datetime
    start_at: datetime | None
    packet_id: str | None
    handoff_open: bool
    archived: bool
    stopping_by: str | None = None
    """Who has cancelled it, until it has stopped."""
    waits: list[Wait] = Field(default_factory=list)
    """Its open waits. Except in a list of runs, its sub-agents' follow."""
    waiting_for: Delay | None = None
    """What keeps it from working just now. A list of runs leaves this out."""

    @classmethod
    def of(cls, header: RunHeader) -> "RunInfo":
        return cls(
            **header.model_dump(include=set(cls.model_fields)),
            parent_id=header.parent_id,
            spend_usd=in_usd(header.spent_micros + header.spent_below_micros),
            created_at=as_datetime(header.created_ms),
            start_at=as_datetime(header.start_at_ms) if header.start_at_ms else None,
            handoff_open=header.handoff,
            stopping_by=header.cancelled_by,
            waits=header.waits,
        )


_CURSOR = re.compile(r"([0-9]{1,15})\.([0-9]{1,15})")


class LogEntry(Data):
    """One entry of a run's log, with the cursor to read on from."""

    cursor: str
    at: datetime
    kind: str
    data: dict[str, Json]


async def entries_after(
    runs: Runs, run_id: str, cursor: str | None, most: int, max_chars: float = math.inf
) -> tuple[list[LogEntry], bool]:
    """The entries after a cursor, and whether more follow. It stops early at `max_chars`."""
    if not (match := _CURSOR.fullmatch(str(cursor or "0.0"))):
        raise Rejected("invalid_cursor", f"{cursor!r} is not the cursor of a log entry.")
    version, index = int(match[1]), int(match[2])
    found: list[LogEntry] = []
    async for item in runs.records(run_id, version):
        if found and max_chars <= 0:
            return found, True
        found += (new := _entries_of(item)[index + 1 if item.version == version else 0 :])
        max_chars -= len(item.text) if new else 0
        if len(found) > most:
            return found[:most], True
    return found, False


async def last_entries(
    runs: Runs, run_id: str, most: int, before: str | None, max_chars: float = math.inf
) -> list[LogEntry]:
    """The last entries, or those before the turn that proposed the action `before`."""
    found: list[LogEntry] = []
    async for item in runs.read_log(run_id, "+", records=True, backwards=True):
        for entry in reversed(_entries_of(item)):
            if before is None:
                found.append(entry)
            elif before in _proposed_in(entry):
                before = None
        if before is None and len(found) >= most:
            break
        if before is None and (max_chars := max_chars - len(item.text)) < 0:
            raise Rejected("too_large", "Those entries are too large for one page: ask for fewer.")
    if before is not None:
        raise Rejected("no_such_action", f"Run {run_id} has no action {before!r}.")
    return found[:most][::-1]


def _entries_of(item: LogItem) -> list[LogEntry]:
    return [
        LogEntry(
            cursor=f"{item.version}.{index}",
            at=as_datetime(at_ms),
            kind=entry.kind,
            data=entry.model_dump(mode="json", exclude={"kind"}),
        )
        for index, (at_ms, entry) in enumerate(parse(Record, item.text).entries)
    ]


def _proposed_in(entry: LogEntry) -> Iterator[str]:
    if entry.kind == "replied":
        yield from dict(actions_in(ModelResponded.model_validate(entry.data)))
    elif entry.kind == "calls":
        yield from dict(actions_in(CallsRequested.model_validate(entry.data)))


class SharedCap(NamedTuple):
    """What is left of a cap that a run shares with runs outside its tree."""

    left_usd: float
    of: Literal["batch", "tenant"]


async def tightest_shared_cap(store: Store, run: RunHeader) -> SharedCap | None:
    caps, tenant = [], await store.tenants.info(run.tenant)
    if tenant.monthly_usd is not None:
        caps.append(SharedCap(max(0, round(tenant.monthly_usd - tenant.spent_usd, 6)), "tenant"))
    if run.batch_id:
        with suppress(Rejected):  # a run can outlast its batch
            batch = await store.batches.progress(run.batch_id)
            caps.append(SharedCap(max(0, round(batch.max_cost_usd - batch.spend_usd, 6)), "batch"))
    return min(caps, default=None)


@dataclass(frozen=True)
class Since:
    """What a run has done since one of its packets was written."""

    header: RunHeader
    actions: list[Action]
    """Every call of the run, as it stands now."""
    changed: list[Action]
    """Those that were not finished when the packet was written."""


async def read_since(store: Store, packet: Packet) -> Since | None:
    """None while the packet still says how the run stands."""
    header = await store.runs.header(packet.run_id)
    if not packet.final or (header.place == "ended" and header.packet_id == packet.id):
        return None
    run = (await Journal.open(store, packet.run_id)).run
    if left := list(run.ledger.left_running.values()):  # the log may not show yet that one ended
        running = await store.runs.still_running(run.id, [Action.of(a, None) for a in left])
        for action in left:
            action.running_on = action.running_on if action.id in running else None
    actions = [Action.of(action, cut(action.result, BRIEF_BYTES)) for action in run.ledger.actions]
    then = {(a.id, a.status, a.attempts) for a in packet.actions if a.status != "planned"}
    return Since(header, actions, [a for a in actions if (a.id, a.status, a.attempts) not in then])
