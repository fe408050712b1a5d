"""Whether a round of a hosted agent gets dearer as its run grows, on a fleet of four workers."""

import importlib
import pkgutil
import threading
import time
from collections.abc import Callable, Sequence

from benchmarks.gauges import cpu_seconds, figure
from benchmarks.rig import PATIENCE_S, running_rig
from benchmarks.work import MODEL_URL, WorkNotDone, prompt
from tests.support.provider import Answer, Call, Provider, Seen, Tokens

SUPPORT = "tests.support.frameworks"
FRAMEWORK = "BENCH_FRAMEWORK"
"""The variable that names the framework for a worker."""
WORKERS = 4
WARM_UP_TURNS = 2
"""A cold process would make the early rounds dear, and so flatter the ratio."""
EARLY = 10
NEIGHBOURS = 5
"""One round is too short to time, so each is the mean of those this near to it."""


def frameworks() -> list[str]:
    return [each.name for each in pkgutil.iter_modules(importlib.import_module(SUPPORT).__path__)]


class Readings:
    """The CPU that has been used when a run comes to each end of the two spans that are timed."""

    def __init__(self, late: int, clock: Callable[[], float]) -> None:
        self.turns = [
            middle + side for middle in (EARLY, late) for side in (-NEIGHBOURS, NEIGHBOURS)
        ]
        self._clock, self._cpu_s = clock, []

    def take(self) -> None:
        self._cpu_s.append(self._clock())

    def row(self, name: str, runs: int) -> list[str]:
        spans = zip(self._cpu_s[::2], self._cpu_s[1::2], strict=True)
        early, late = (1000 * (end - start) / (2 * NEIGHBOURS * runs) for start, end in spans)
        return [name, figure(early), figure(late), figure(late / early)]


async def hosted_growth(framework: str, late: int, runs: int) -> Sequence[str]:
    """The model holds each run at an end of a span until all are there, and then CPU is read."""
    tool = importlib.import_module(f"{SUPPORT}.{framework}").shown("act")
    readings = Readings(late, lambda: sum(map(cpu_seconds, rig.pids.values())))
    together = threading.Barrier(runs, readings.take, timeout=PATIENCE_S)

    last_turn = 0

    def script(seen: Seen) -> Answer:
        turn, usage = len(seen.texts("result")), Tokens(2000, 200)
        if turn in readings.turns:
            together.wait()
        calls = [Call(tool, {"turn": turn})] if turn < last_turn else []
        provider.requests.clear()
        return Answer("Working." if calls else "Done.", calls=calls, usage=usage)

    with Provider(script) as provider:
        env = {MODEL_URL: provider.url, FRAMEWORK: framework}
        app = f"{__package__}.long_agents"
        async with running_rig(concurrency=runs, workers=WORKERS, app=app, **env) as rig:
            del rig.pids["client"]  # this process, which is the model too
            for turns, count in ((WARM_UP_TURNS, 2 * WORKERS), (readings.turns[-1], runs)):
                last_turn = turns
                for run in [await rig.client.submit("hosted", "Work.") for _ in range(count)]:
                    if not (packet := await run.wait(PATIENCE_S)).ok:
                        together.abort()
                        raise WorkNotDone(f"A run ended with {packet.reason}: {packet.detail}")
    return readings.row(f"{framework} on Roundsman", runs)


async def bare_growth(late: int) -> Sequence[str]:
    """Pydantic AI with no durability: one run, in this process."""
    from benchmarks.frameworks import agent

    readings = Readings(late, time.process_time)

    async def act(turn: int, at: float) -> str:
        """Do one thing."""
        if turn in readings.turns:
            readings.take()
        return await agent.act(turn, at)

    bare = agent.new_agent(act)
    for calls in (WARM_UP_TURNS, readings.turns[-1] + 1):
        await bare.run(prompt(calls), usage_limits=agent.NO_LIMIT)
    await bare.model.client.close()
    return readings.row("pydantic_ai, bare", runs=1)
