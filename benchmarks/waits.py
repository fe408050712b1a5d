"""What a wait costs: from a job to its signal's result, beside Restate; and while many are open."""

import argparse
import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from benchmarks.gauges import cpu_used, figure, machine, print_table, with_spread
from benchmarks.rig import PATIENCE_S, Rig, running_rig
from benchmarks.work import WorkNotDone
from roundsman import Agent, Call, Say, Scripted, WaitFor, tool
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick

APP = "benchmarks.waits"
AT_ONCE = 200
SETTLE_S = 1


@tool(effect="unsafe")
async def export() -> WaitFor:
    """Start an export."""
    return WaitFor("export")


waiter = Agent("waiter", model=Scripted([Call("export"), Say("Done.")]), tools=[export])

Finish = Callable[[int], Awaitable[object]]
"""Signals a waiting run with a number, and returns the number that the run ends with."""


async def start_ours(rig: Rig) -> Finish:
    run = await rig.client.submit("waiter", "Export.")

    async def finish(number: int) -> object:
        await run.signal("export", number)
        return (await run.wait(PATIENCE_S)).actions[0].result

    return finish


async def start_restate(post: Callable[..., Awaitable[tuple[object, bytes]]]) -> Finish:
    path = f"/waiter/{uuid.uuid4().hex}"
    await post("ingress", f"{path}/run/send", {})

    async def finish(number: int) -> object:
        return int((await post("ingress", f"{path}/signal", number))[1])

    return finish


async def sample(
    start: Callable[[], Awaitable[Finish]], pids: dict[str, int], runs: int
) -> list[float]:
    """CPU for each run, and the time from one signal to its run's ending, both in milliseconds."""
    with cpu_used(pids) as cpu_s:
        first, *rest = await asyncio.gather(*(start() for _ in range(runs)))
        await asyncio.sleep(SETTLE_S)
        began = time.monotonic()
        results = [await first(0)]
        alone_s = time.monotonic() - began
        results += await asyncio.gather(*(finish(n) for n, finish in enumerate(rest, 1)))
    if results != list(range(runs)):
        raise WorkNotDone("A run did not end with its own signal's payload.")
    return [1000 * sum(cpu_s.values()) / runs, 1000 * alone_s]


async def beside_restate(repeats: int) -> None:
    from benchmarks.peers.restate_server import running_restate

    async with (
        running_rig(concurrency=256, app=APP) as rig,
        running_restate(partitions="1") as peer,
    ):
        sides = (partial(start_ours, rig), rig.pids), (partial(start_restate, peer.post), peer.pids)
        turns = [[await sample(*side, AT_ONCE) for side in sides] for _ in range(repeats + 1)][1:]
    rows = []
    for n, name in enumerate(("CPU for a run that waits once, ms", "signal to ending, ms")):
        ours, theirs = ([turn[side][n] for turn in turns] for side in (0, 1))
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        rows.append([name, *map(with_spread, (ours, theirs, ratios))])
    print_table(["", "Roundsman", "Restate", "ratio"], rows)


async def fill(rig: Rig, runs: int) -> float:
    """Return the bytes that each waiting run takes in Redis."""
    before, ended = rig.used_memory(), ("waits_opened", "waiter", "signal")
    for first in range(0, runs, AT_ONCE):
        await asyncio.gather(*(start_ours(rig) for _ in range(min(AT_ONCE, runs - first))))
    while (await rig.store.fleet.stats()).counters.get(ended, 0) < runs:
        await asyncio.sleep(0.2)
    await asyncio.sleep(SETTLE_S)
    return (rig.used_memory() - before) / runs


async def while_many_wait(few: int, many: int, ticks: int = 300) -> None:
    async def tick_ms(rig: Rig) -> float:
        began = time.monotonic()
        await tick(DispatcherContext(rig.store, print, agent_grace_ms=10**9))
        return 1000 * (time.monotonic() - began)

    async with (
        running_rig(concurrency=256, app=APP) as small,
        running_rig(concurrency=256, app=APP) as large,
    ):
        sizes = [await fill(small, few), await fill(large, many)]
        times = [[await tick_ms(rig) for rig in (small, large)] for _ in range(ticks)]
    rows = {
        "a tick, ms": list(map(median, zip(*times, strict=True))),
        "Redis bytes for each run": sizes,
    }
    cells = [[name, figure(a), figure(b), figure(b / a)] for name, (a, b) in rows.items()]
    print_table(["", f"{few:,} waiting", f"{many:,} waiting", "ratio"], cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {APP}", description=__doc__)
    parser.add_argument(
        "--waiting", nargs=2, type=int, default=(1000, 100_000), metavar=("FEW", "MANY")
    )
    parser.add_argument("--repeats", type=int, default=5, help="beside Restate; 0 leaves it out")
    options = parser.parse_args()
    print(machine(), flush=True)
    if options.repeats:
        asyncio.run(beside_restate(options.repeats))
    asyncio.run(while_many_wait(*options.waiting))


if __name__ == "__main__":
    main()
