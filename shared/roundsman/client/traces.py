"""Reads a run's trace and its timeline, alone or with those of its sub-agents."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from roundsman.core.log import Record
from roundsman.core.money import cap_in_micros, in_usd
from roundsman.core.views.timeline import Timeline
from roundsman.core.views.trace import Spending, Tracer, TraceRow
from roundsman.core.views.values import Excerpt
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.runs import no_such_run
from roundsman.store.store import Store
from roundsman.store.values import read_streamed


class Story(NamedTuple):
    """All that a run has done."""

    rows: list[TraceRow]
    """Each sub-agent's come after the call that started it."""
    timeline: Timeline
    left_usd: float
    left_under: str
    """The run whose limit leaves it least: this one, or one above it."""
    model: str
    """The model that it began with."""


async def own_trace(store: Store, run_id: str) -> list[TraceRow]:
    """A row for each of the run's own steps. `left_usd` counts only the run's own limit."""
    tracer = await _replay(store, run_id)
    return tracer.rows if tracer else []


async def read_story(store: Store, run: RunHeader) -> Story:
    """It reads the run's whole tree, since the runs of a tree spend each other's money."""
    root = await _read_tree(store, run.root_id)
    tree = root and next((each for each in root.family() if each.id == run.id), None)
    if not (root and tree):
        raise no_such_run(run.id)  # it has just been erased
    left = _share_money(root)
    state = tree.tracer.run
    tightest = min([run.id, *run.ancestors.split()], key=left.__getitem__)
    unjoined = {
        action.id: sum(each.tracer.run.budget.own_micros for each in child.family())
        for action in state.ledger.delegations
        if (child := tree.children.get(action.child_id))
    }
    timeline = tree.tracer.timekeeper.timeline(store.clock.now_ms(), unjoined)
    left_usd = in_usd(max(0, left[tightest]))
    return Story(list(tree.rows()), timeline, left_usd, tightest, state.versions.model)


@dataclass
class _Tree:
    tracer: Tracer
    children: dict[str, "_Tree"]
    """In a fork, also the sub-agents of the rounds that it copied."""

    @property
    def id(self) -> str:
        return self.tracer.run.id

    @property
    def lineage(self) -> list[str]:
        """The runs whose money it spends: itself, and then those above it."""
        return [self.id, *(ancestor.run_id for ancestor in self.tracer.run.job.ancestors)]

    def family(self) -> Iterator["_Tree"]:
        yield self
        for child in self.children.values():
            yield from child.family()

    def rows(self, depth: int = 0) -> Iterator[TraceRow]:
        for row in self.tracer.rows:
            row.depth = depth
            yield row
            if child := self.children.get(row.child_id or ""):
                yield from child.rows(depth + 1)

    def spending(self) -> Iterator[tuple["_Tree", Spending]]:
        """A sub-agent's comes just after its start, which settles the order of equal times."""
        waiting = dict(self.children)
        for each in self.tracer.spending:
            yield self, each
            if child := waiting.pop(each.row.child_id or "", None):
                yield from child.spending()


def _share_money(root: _Tree) -> dict[str, int]:
    """Lower what each row has left to what the runs above it had. Return what each run has now."""
    caps = {t.id: cap_in_micros(t.tracer.run.limits.max_cost_usd) for t in root.family()}
    caps_then: dict[str, int] = {}
    own: Counter[str] = Counter()
    spent: Counter[str] = Counter()
    for tree, step in sorted(root.spending(), key=lambda each: each[1].at_ms):
        caps_then[tree.id] = step.cap_micros
        for id in tree.lineage:
            spent[id] += step.own_micros - own[tree.id]
        own[tree.id] = step.own_micros
        least = min(caps_then[id] - spent[id] for id in tree.lineage if id in caps_then)
        step.row.left_usd = min(step.row.left_usd, in_usd(max(0, least)))
    return {id: cap - spent[id] for id, cap in caps.items()}


async def _read_tree(store: Store, run_id: str) -> _Tree | None:
    if not (tracer := await _replay(store, run_id)):
        return None

    async def add_streamed(call: tuple[int, TraceRow]) -> None:
        version, row = call
        if text := await read_streamed(store.runs, run_id, version):
            row.values["streamed"] = Excerpt.of(f"{version}.streamed", text)

    await store.each(add_streamed, tracer.broken_off)
    ids = [row.child_id for row in tracer.rows if row.child_id]
    below = await store.each(lambda id: _read_tree(store, id), ids)
    return _Tree(tracer, {child.id: child for child in below if child})


async def _replay(store: Store, run_id: str) -> Tracer | None:
    items = store.runs.records(run_id, outline=True)
    records = [parse(Record, item.text) async for item in items]
    return Tracer(records) if records else None
