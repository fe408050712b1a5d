"""How a fleet bears a long queue, a full worker, more workers and many live streams."""

import argparse
import asyncio

from benchmarks.gauges import machine
from benchmarks.scale.backlog import compare_backlogs
from benchmarks.scale.ceiling import find_the_ceiling
from benchmarks.scale.in_flight import fill_a_worker
from benchmarks.scale.listeners import time_live_text
from benchmarks.scale.sizing import size_the_store
from benchmarks.scale.workers import compare_fleets
from benchmarks.work import Load

PARTS = ("backlog", "in-flight", "sizing", "ceiling", "workers", "listeners")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--queued", nargs=2, type=int, default=(1000, 100_000), metavar=("FEW", "MANY")
    )
    parser.add_argument("--repeats", type=int, default=50, help="of each probe of a backlog")
    parser.add_argument("--in-flight", type=int, default=5000, help="runs on one worker")
    parser.add_argument("--model-s", type=float, default=20, help="their model's delay")
    parser.add_argument("--sizing-runs", type=int, default=500)
    parser.add_argument("--ceiling-runs", type=int, default=2048)
    parser.add_argument("--fleet-rounds", type=int, default=2000, help="in a sample of a fleet")
    parser.add_argument("--streams", nargs="+", type=int, default=(100, 250, 500, 1000))
    options = parser.parse_args()
    print(machine(), flush=True)
    if "backlog" in options.parts:
        asyncio.run(compare_backlogs(*options.queued, options.repeats))
    if "in-flight" in options.parts:
        asyncio.run(fill_a_worker(Load(options.in_flight, rounds=2, model_s=options.model_s)))
    if "sizing" in options.parts:
        asyncio.run(size_the_store(options.sizing_runs))
    if "ceiling" in options.parts:
        asyncio.run(find_the_ceiling(options.ceiling_runs))
    if "workers" in options.parts:
        asyncio.run(compare_fleets(options.fleet_rounds))
    if "listeners" in options.parts:
        asyncio.run(time_live_text(options.streams))


if __name__ == "__main__":
    main()
