"""A worker's CPU for a whole round with a streamed reply, against the bare SDK's for the stream."""

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from statistics import median

import aiohttp

from benchmarks import work
from benchmarks.gauges import cpu_used, figure, machine, print_table, with_spread
from benchmarks.rig import Rig, running_rig
from benchmarks.server import running_model
from benchmarks.streaming.bare import BareSdks, least_read
from benchmarks.work import CHUNK, MODEL_URL, STREAMS, Load, WorkNotDone
from tests.support.provider import PROTOCOLS

SCRIPTED = "plain"
CHUNKS = STREAMS["long"].chunks


async def through_fleet(rig: Rig, agent: str, load: Load) -> dict[str, float]:
    with cpu_used(rig.pids) as cpu_s:
        _, _, run_ids = await rig.play(load, agent if agent == SCRIPTED else f"{agent}.long")
    work.check(load, await rig.transcripts(run_ids))
    for run_id in run_ids if agent != SCRIPTED else ():
        events = rig.client.run(run_id).events()
        text = "".join([event.data["text"] async for event in events if event.type == "text_delta"])
        if text != CHUNK * CHUNKS * load.rounds:
            raise WorkNotDone(f"A run on {agent} did not store all of its live text.")
    return {role: 1000 * cpu_s[role] / load.total_rounds for role in ("worker", "store")}


async def cpu_ms_per_read(read: Callable[[], Awaitable[int]], load: Load) -> float:
    """`read` returns how many chunks it got."""

    async def converse() -> None:
        for _ in range(load.rounds):
            if await read() < CHUNKS:
                raise WorkNotDone(f"A bare reader did not get {CHUNKS} chunks.")

    began = time.process_time()
    await asyncio.gather(*(converse() for _ in range(load.runs)))
    return 1000 * (time.process_time() - began) / load.total_rounds


async def sdk_read(sdks: BareSdks, protocol: str) -> int:
    return [chunk async for chunk in sdks.streams[protocol]()].count(CHUNK)


async def measure(url: str, protocols: list[str], load: Load, repeats: int) -> None:
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    app = "benchmarks.streamed_agents"
    async with (
        running_rig(concurrency=max(load.runs, 256), app=app, **{MODEL_URL: url}) as rig,
        aclosing(BareSdks(url)) as sdks,
        aiohttp.ClientSession(url) as session,
    ):
        warm_up = Load(load.runs, rounds=2)
        for each in (warm_up, *[load] * repeats):
            for agent in (*protocols, SCRIPTED):
                sample = await through_fleet(rig, agent, each)
                if agent != SCRIPTED:
                    sample["bare"] = await cpu_ms_per_read(partial(sdk_read, sdks, agent), each)
                    sample["floor"] = await cpu_ms_per_read(
                        partial(least_read, session, agent), each
                    )
                for role, cpu_ms in sample.items() if each is load else ():
                    samples[agent, role].append(cpu_ms)

    rows = [
        [
            protocol,
            *(
                with_spread(samples[protocol, role])
                for role in ("worker", "store", "floor", "bare")
            ),
            f"{figure(median(samples[protocol, 'worker']) / median(samples[protocol, 'bare']))}x",
        ]
        for protocol in protocols
    ]
    scripted = [with_spread(samples[SCRIPTED, role]) for role in ("worker", "store")]
    header = [
        "CPU per round, ms",
        "worker",
        "store",
        "bare aiohttp",
        "bare SDK",
        "worker to bare SDK",
    ]
    print_table(header, [*rows, ["a scripted model", *scripted, "", "", ""]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--runs", type=int, default=50, help="runs at once")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(machine(), flush=True)
    with running_model() as url:
        load = Load(options.runs, options.rounds)
        asyncio.run(measure(url, options.protocols, load, options.repeats))


if __name__ == "__main__":
    main()
