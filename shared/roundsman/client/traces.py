"""Reads a run's trace, alone or with those of its sub-agents."""

from roundsman.core.log import Record
from roundsman.core.views.trace import TraceRow, trace
from roundsman.store.formats import parse
from roundsman.store.store import Store


async def own_trace(store: Store, run_id: str) -> list[TraceRow]:
    """A row for each of the run's own steps."""
    items = store.runs.records(run_id, outline=True)
    records = [parse(Record, item.text) async for item in items]
    return trace(records) if records else []


async def whole_trace(store: Store, run_id: str, depth: int = 0) -> list[TraceRow]:
    """The same, with each sub-agent's rows after the call that started it."""
    own = await own_trace(store, run_id)
    children = [row.child_id for row in own if row.child_id]
    below = iter(await store.each(lambda id: whole_trace(store, id, depth + 1), children))
    rows = []
    for row in own:
        row.depth = depth
        rows += [row, *next(below)] if row.child_id else [row]
    return rows
