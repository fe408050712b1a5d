"""What a long queue costs, how many runs one worker holds, and what Redis spends on each."""

import argparse
import asyncio

from benchmarks.gauges import machine
from benchmarks.scale.backlog import compare_backlogs
from benchmarks.scale.in_flight import fill_a_worker
from benchmarks.scale.sizing import size_the_store
from benchmarks.work import Load

PARTS = ("backlog", "in-flight", "sizing")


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
    options = parser.parse_args()
    print(machine(), flush=True)
    if "backlog" in options.parts:
        asyncio.run(compare_backlogs(*options.queued, options.repeats))
    if "in-flight" in options.parts:
        asyncio.run(fill_a_worker(Load(options.in_flight, rounds=2, model_s=options.model_s)))
    if "sizing" in options.parts:
        asyncio.run(size_the_store(options.sizing_runs))


if __name__ == "__main__":
    main()
