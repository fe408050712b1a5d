"""How late scheduled jobs begin, beside DBOS. The peer is installed by `make bench`.

    python -m benchmarks.schedules [--schedules N ...] [--firings N] [--idle N] [--sides NAME ...]

All the schedules fire at the same moment. A job's delay runs from that moment to the first line of
its code. A trial is void unless each firing began exactly one job.
"""

import argparse
import asyncio
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.gauges import cpu_used
from benchmarks.rig import running_rig
from benchmarks.schedules import firings
from benchmarks.work import WorkNotDone
from tests.support.postgres import running_postgres
from tests.support.processes import Process, until

EVERY_S = 5
WARM_UP_S = 3
IDLE_S = 10


@asynccontextmanager
async def roundsman(**env: str) -> AsyncIterator[dict[str, int]]:
    async with running_rig(concurrency=64, app="benchmarks.schedules.on_roundsman", **env) as rig:
        yield {role: pid for role, pid in rig.pids.items() if role != "client"}


@asynccontextmanager
async def dbos(queue_poll_s: float, **env: str) -> AsyncIterator[dict[str, int]]:
    with running_postgres() as postgres:
        command = [sys.executable, "-m", "benchmarks.schedules.on_dbos", postgres.url]
        log = Path(env["NOTES"]).with_name("dbos.log")
        with Process([*command, str(queue_poll_s)], log, os.environ | env) as process:
            process.await_log("ready")
            yield {"worker": process.popen.pid, "store": postgres.pid}


SIDES = {"roundsman": roundsman, "dbos": partial(dbos, 1), "dbos-10ms": partial(dbos, 0.01)}
"""DBOS polls its queue each second by default."""


@asynccontextmanager
async def running(side: str, count: int, cron: str) -> AsyncIterator[tuple[Path, dict[str, int]]]:
    with tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder:
        (notes := Path(folder, "notes")).touch()
        async with SIDES[side](SCHEDULES=str(count), CRON=cron, NOTES=str(notes)) as pids:
            await asyncio.sleep(WARM_UP_S)
            yield notes, pids


async def delays_ms(side: str, count: int, times: int) -> list[float]:
    async with running(side, count, f"*/{EVERY_S} * * * * *") as (notes, _):
        first = math.ceil(time.time() / EVERY_S) * EVERY_S
        moments = range(first, first + times * EVERY_S, EVERY_S)
        await asyncio.sleep(moments[-1] + EVERY_S - 1 - time.time())

        def noted() -> list[tuple[int, int, float]]:
            return [each for each in firings.read(notes) if each[1] in moments]

        until(lambda: len(noted()) >= count * times, "every firing's job")
        if sorted(each[:2] for each in noted()) != list(product(range(count), moments)):
            raise WorkNotDone(f"{side} did not begin exactly one job for each firing.")
        return [(began - due) * 1000 for _, due, began in noted()]


async def idle_cpu_ms(side: str, count: int) -> float:
    """For each second, over all the side's processes."""
    async with running(side, count, "0 0 0 29 2 *") as (_, pids):
        with cpu_used(pids) as used:
            await asyncio.sleep(IDLE_S)
    return sum(used.values()) * 1000 / IDLE_S


async def main(sides: list[str], schedules: list[int], firings: int, idle: int) -> None:
    print(f"{'Delay in ms':<12} schedules  median    most")
    for count, side in product(schedules, sides):
        delays = await delays_ms(side, count, firings)
        print(f"{side:<12} {count:9} {statistics.median(delays):7.0f} {max(delays):7.0f}")
    print(f"\n{'None is due':<12} schedules  CPU ms/s")
    for count, side in product((0, idle), sides):
        print(f"{side:<12} {count:9} {await idle_cpu_ms(side, count):9.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="How late scheduled jobs begin.")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--schedules", type=int, nargs="+", default=[1, 200], help="firing at once")
    parser.add_argument("--firings", type=int, default=4, help="of each schedule")
    parser.add_argument("--idle", type=int, default=1000, help="schedules that are not due")
    asyncio.run(main(**vars(parser.parse_args())))
