"""Reads a run's log by position."""

import math
import re
from collections.abc import Iterator
from datetime import datetime

from roundsman.core.errors import Rejected
from roundsman.core.log import ModelResponded, Record
from roundsman.core.state.ledger import action_id
from roundsman.core.values import Data, Json, as_datetime
from roundsman.store.formats import parse
from roundsman.store.runs import LogItem, Runs

_CURSOR = re.compile(r"([0-9]{1,15})\.([0-9]{1,15})")


class LogEntry(Data):
    cursor: str
    at: datetime
    kind: str
    data: dict[str, Json]


async def entries_after(
    runs: Runs, run_id: str, cursor: str | None, most: int, max_chars: float = math.inf
) -> tuple[list[LogEntry], bool]:
    """The entries, and whether more follow. It stops early once it has read `max_chars`."""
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
    """`before` is an action, which enters the log with the turn that proposed it."""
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
        replied = ModelResponded.model_validate(entry.data)
        for position, _ in enumerate(replied.turn.calls, 1):
            yield action_id(replied.round, position)
