"""Finds out what a live run waits for."""

from roundsman.core.delays import Delay, DelayKind
from roundsman.core.log import Record, StateChanged
from roundsman.core.values import as_datetime
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.redis.scripts import Reply
from roundsman.store.runs import Runs


class _Obstacle(Reply):
    kind: DelayKind | None = None
    about: str | None = None


async def read_delay(runs: Runs, run: RunHeader) -> Delay | None:
    """None if the run is at work, is about to be, or has ended."""
    if run.place in ("leased", "ended"):
        return None
    found = await runs.db.run("schedule/read_delay", _Obstacle, id=run.id)
    if found.kind:
        until = as_datetime(run.start_at_ms or 0) if found.kind == "start" else None
        return Delay(kind=found.kind, about=found.about, until=until)
    if run.state != "waiting":
        return None
    async for item in runs.read_log(run.id, "+", 1, records=True, backwards=True, outline=True):
        for _, entry in reversed(parse(Record, item.text).entries):
            if isinstance(entry, StateChanged):
                return entry.delay or Delay(kind="timer") if entry.target == "waiting" else None
    return None
