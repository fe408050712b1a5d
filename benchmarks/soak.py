"""Resident memory over time under a steady load, and its slope."""

import argparse
import asyncio
import statistics
import time
from dataclasses import dataclass

from benchmarks import work
from benchmarks.gauges import figure, machine, print_table, resident_mb
from benchmarks.rig import Rig, running_rig
from benchmarks.work import Load
from tests.support.processes import http_get

ROLES = ("worker", "dispatcher", "store")
READINGS = 60
LOAD = Load(1, model_s=0.5)


@dataclass(frozen=True)
class Reading:
    minute: float
    runs: int
    resident_mb: dict[str, float]


class Soak:
    """Each of `at_once` submitters waits for its run, checks it, and submits another."""

    def __init__(self, rig: Rig, minutes: float) -> None:
        self._rig, self._minutes = rig, minutes
        self._began, self._runs, self._is_over = time.monotonic(), 0, False
        self.readings: list[Reading] = []

    async def run(self, at_once: int) -> None:
        run_s = LOAD.rounds * LOAD.model_s
        submitters = (self._submit(after_s=run_s * n / at_once) for n in range(at_once))
        await asyncio.gather(self._read(), *submitters)

    async def _submit(self, after_s: float) -> None:
        await asyncio.sleep(after_s)
        while not self._is_over:
            _, _, run_ids = await self._rig.play(LOAD)
            work.check(LOAD, await self._rig.transcripts(run_ids))
            self._runs += 1

    async def _read(self) -> None:
        for number in range(1, READINGS + 1):
            due = self._began + 60 * self._minutes * number / READINGS
            await asyncio.sleep(due - time.monotonic())
            await asyncio.to_thread(http_get, self._rig.fleet.port, "/metrics")
            sizes = {role: resident_mb(self._rig.pids[role]) for role in ROLES}
            self.readings.append(Reading((time.monotonic() - self._began) / 60, self._runs, sizes))
        self._is_over = True


def print_report(readings: list[Reading]) -> None:
    rows = [
        [f"{each.minute:.1f}", f"{each.runs:,}", *(f"{mb:.1f}" for mb in each.resident_mb.values())]
        for each in readings[READINGS // 10 - 1 :: READINGS // 10]
    ]
    print_table(["minute", "runs ended", *(f"{role}, MB" for role in ROLES)], rows)

    late = readings[READINGS // 2 :]  # bounded caches fill in the first half
    minutes, runs = [each.minute for each in late], late[-1].runs - late[0].runs
    rows = []
    for role in ROLES:
        slope, _ = statistics.linear_regression(minutes, [each.resident_mb[role] for each in late])
        per_run = figure(1e6 * slope * (minutes[-1] - minutes[0]) / runs) if runs else ""
        rows.append([role, f"{slope:.3f}", per_run])
    print_table(["slope in the second half", "MB a minute", "bytes a run"], rows)


async def measure(minutes: float, at_once: int) -> list[Reading]:
    async with running_rig(concurrency=max(at_once, 256)) as rig:
        soak = Soak(rig, minutes)
        await soak.run(at_once)
        return soak.readings


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--runs", type=int, default=50, help="runs at once")
    options = parser.parse_args()
    print(machine(), flush=True)
    print_report(asyncio.run(measure(options.minutes, options.runs)))


if __name__ == "__main__":
    main()
