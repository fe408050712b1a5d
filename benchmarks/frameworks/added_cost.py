"""The CPU that Roundsman, DBOS and Restate each add to a turn of the same Pydantic AI agent."""

import asyncio
import json
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from benchmarks import work
from benchmarks.gauges import cpu_used, figure, print_table, with_spread
from benchmarks.peers.remote import running_peer, running_worker
from benchmarks.peers.report import ROLES
from benchmarks.peers.restate_server import Restate, running_restate
from benchmarks.peers.sides import OURS, TUNING, Side
from benchmarks.rig import PATIENCE_S, Rig, running_rig
from benchmarks.work import MODEL_URL, Load, Transcript, WorkNotDone

BARE = "bare"
SIDES = (BARE, OURS, "dbos", "restate")
DBOS_TUNING = {name: TUNING["dbos"][name] for name in ("pool", "threads", "ping")}

Samples = dict[str, list[dict[str, float]]]
"""By side: for each sample, the CPU per turn of each process, in ms."""


class _Ours:
    def __init__(self, rig: Rig) -> None:
        self._client, self.pids, self.transcripts = rig.client, rig.pids, rig.transcripts

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        began, prompt = time.monotonic(), work.prompt(load.rounds)
        runs = await asyncio.gather(
            *(self._client.submit("hosted", prompt) for _ in range(load.runs))
        )
        for run in runs:
            if not (packet := await run.wait(PATIENCE_S)).ok:
                raise WorkNotDone(f"A run ended with {packet.reason}: {packet.detail}")
        return began, time.monotonic(), [run.id for run in runs]


class _OnRestate:
    def __init__(self, server: Restate) -> None:
        self._steps, self.pids, self.play = server.steps, server.pids, server.play

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]:
        return [
            [
                (json.loads(response["parts"][-1]["args"]), result["output"])
                for response, result in zip(steps[:-1:2], steps[1::2], strict=True)
            ]
            for steps in await self._steps(run_ids)
        ]


@asynccontextmanager
async def _running_ours() -> AsyncIterator[Side]:
    app, env = f"{__package__}.on_roundsman", {MODEL_URL: os.environ[MODEL_URL]}
    async with running_rig(concurrency=256, app=app, **env) as rig:
        yield _Ours(rig)


@asynccontextmanager
async def _running_on_restate() -> AsyncIterator[Side]:
    async with running_restate(**TUNING["restate"], module=f"{__package__}.on_restate") as server:
        yield _OnRestate(server)


def _running(name: str) -> AbstractAsyncContextManager[Side]:
    if name == BARE:
        return running_worker(f"{__package__}.bare", {})
    if name == "dbos":  # it stores Pydantic AI's objects, which takes its default, pickle
        return running_peer(f"{__package__}.on_dbos", DBOS_TUNING | {"format": "pickle"})
    return _running_ours() if name == OURS else _running_on_restate()


async def _cpu_ms_per_turn(side: Side, load: Load) -> dict[str, float]:
    with cpu_used(side.pids) as cpu_s:
        _, _, run_ids = await side.play(load)
    work.check(load, await side.transcripts(run_ids))
    turns = load.runs * (load.rounds + 1)  # the last gives the answer
    return {role: 1000 * used / turns for role, used in cpu_s.items()}


async def take_samples(names: Sequence[str], load: Load, repeats: int) -> Samples:
    """The sides take turns, and a different one goes first each time."""
    samples: Samples = {name: [] for name in names}
    async with AsyncExitStack() as stack:
        sides = [(name, await stack.enter_async_context(_running(name))) for name in names]
        for _, side in sides:
            await side.play(Load(load.runs, rounds=2))
        for _ in range(repeats):
            for name, side in sides:
                samples[name].append(sample := await _cpu_ms_per_turn(side, load))
                print(f"{name}: {figure(sum(sample.values()))} ms", file=sys.stderr)
            sides.append(sides.pop(0))
    return samples


def print_added_cost(samples: Samples) -> None:
    """Each sample is set against the one that the other side gave in the same turn."""
    totals = {name: [sum(each.values()) for each in taken] for name, taken in samples.items()}
    added = {
        name: [total - bare for total, bare in zip(taken, totals[BARE], strict=True)]
        for name, taken in totals.items()
        if name != BARE
    }

    def row(name: str) -> list[str]:
        is_peer = name not in (BARE, OURS)
        pairs = zip(added[OURS], added[name], strict=True) if is_peer else ()
        ratios = [ours / theirs for ours, theirs in pairs if theirs > 0]
        by_role = ([each[role] for each in samples[name] if role in each] for role in ROLES)
        return [
            name,
            with_spread(totals[name]),
            with_spread(added[name]) if name in added else "",
            with_spread(ratios) if ratios else "",
            *(figure(statistics.median(used)) if used else "" for used in by_role),
        ]

    header = ["Pydantic AI", "CPU per turn, ms", "added to bare", "ours over theirs", *ROLES]
    print_table(header, list(map(row, samples)))
