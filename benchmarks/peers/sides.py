"""The three sides, behind one interface. Each has a store and one worker process of its own."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from benchmarks.peers.remote import running_peer
from benchmarks.rig import Rig, running_rig
from benchmarks.work import Load, Transcript

OURS = "roundsman"

TUNING = {
    OURS: {"style": "async"},
    "dbos": {"style": "threads", "pool": "20", "prepare": "yes", "ping": "no", "queue": "no"},
    "langgraph": {"style": "async", "pool": "20", "state": "delta"},
}
TUNING_FOR_TRIAL: dict[tuple[str, str], dict[str, str]] = {}


class Side(Protocol):
    pids: dict[str, int]
    """By role. Every one's CPU is counted."""

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        """When the first submit began, when the last result came, and the runs."""

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]: ...

    def stored_bytes(self) -> int: ...


@dataclass(frozen=True)
class Entrant:
    """A side as the command line names it: `dbos`, or `dbos:style=async,pool=8`."""

    label: str
    name: str
    changes: dict[str, str]

    @classmethod
    def named(cls, label: str) -> "Entrant":
        name, _, listed = label.partition(":")
        changes = dict(change.split("=") for change in listed.split(",") if change)
        if name not in TUNING or not changes.keys() <= TUNING[name].keys():
            raise ValueError(label)
        return cls(label, name, changes)

    def tuning(self, trial: str) -> dict[str, str]:
        return TUNING[self.name] | TUNING_FOR_TRIAL.get((self.name, trial), {}) | self.changes

    def running(self, trial: str, at_once: int) -> AbstractAsyncContextManager[Side]:
        if self.name == OURS:
            return _running_ours(self.tuning(trial)["style"], at_once)
        return running_peer(self.name, self.tuning(trial))


class _Ours:
    def __init__(self, rig: Rig, agent: str) -> None:
        self._rig, self._agent = rig, agent
        self.pids, self.transcripts, self.stored_bytes = rig.pids, rig.transcripts, rig.stored_bytes

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        return await self._rig.play(load, self._agent)


@asynccontextmanager
async def _running_ours(agent: str, at_once: int) -> AsyncIterator[Side]:
    async with running_rig(concurrency=max(at_once, 256)) as rig:
        yield _Ours(rig, agent)
