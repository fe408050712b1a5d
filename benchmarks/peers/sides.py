"""The four sides, behind one interface. Each has a store and one worker process of its own."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from benchmarks.peers.remote import running_peer
from benchmarks.peers.restate_server import running_restate
from benchmarks.rig import Rig, running_rig
from benchmarks.work import MODEL_URL, Load, Transcript

OURS = "roundsman"

TUNING = {
    OURS: {"protocol": "openai-chat"},
    "restate": {"partitions": "1"},
    "dbos": {"style": "async", "pool": "8", "threads": "8", "ping": "no", "format": "json"},
    "langgraph": {"style": "async", "pool": "20", "history": "delta"},
}
FINALISTS = {
    ("dbos", "scripted"): ["", "style=call,threads=any", "style=start,threads=any"],
    ("dbos", "alone"): ["style=call,threads=any"],
    ("langgraph", "alone"): ["pool=none", "pool=none,style=call"],
}
"""Changes to a peer's tuning for one trial. Of several, all run and the best counts.

Only the `async` style can call the loopback model.
"""


class Side(Protocol):
    pids: dict[str, int]
    """By role. Every one's CPU is counted."""

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        """When the first submit began, when the last result came, and the runs."""

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]: ...

    def stored_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Entrant:
    """A side as the command line names it: `dbos`, or `dbos:style=async,pool=8`."""

    name: str
    changes: str

    def __str__(self) -> str:
        return f"{self.name}:{self.changes}" if self.changes else self.name

    @classmethod
    def named(cls, label: str) -> "Entrant":
        name, _, changes = label.partition(":")
        entrant = cls(name, changes)
        if name not in TUNING or entrant.tuning.keys() != TUNING[name].keys():
            raise ValueError(label)
        return entrant

    @property
    def tuning(self) -> dict[str, str]:
        changes = dict(change.split("=") for change in self.changes.split(",") if change)
        return TUNING[self.name] | changes

    def finalists(self, trial: str) -> list["Entrant"]:
        if self.changes:
            return [self]
        return [Entrant(self.name, each) for each in FINALISTS.get((self.name, trial), [""])]

    def running(self, at_once: int) -> AbstractAsyncContextManager[Side]:
        if self.name == OURS:
            return _running_ours(self.tuning["protocol"], at_once)
        if self.name == "restate":
            return running_restate(**self.tuning)
        return running_peer(f"benchmarks.peers.on_{self.name}", self.tuning)


class _Ours:
    def __init__(self, rig: Rig, protocol: str) -> None:
        self._rig, self._protocol = rig, protocol
        self.pids, self.transcripts, self.stored_bytes = rig.pids, rig.transcripts, rig.stored_bytes

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        agent = f"{self._protocol}.{load.stream}" if load.stream else "plain"
        return await self._rig.play(load, agent)


@asynccontextmanager
async def _running_ours(protocol: str, at_once: int) -> AsyncIterator[Side]:
    app, env = "benchmarks.streamed_agents", {MODEL_URL: os.environ[MODEL_URL]}
    async with running_rig(concurrency=max(at_once, 256), app=app, **env) as rig:
        yield _Ours(rig, protocol)
