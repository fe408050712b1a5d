"""Runs one Pydantic AI agent bare and on Roundsman, DBOS and Restate, and then long hosted runs."""

import argparse
import asyncio
import os

from benchmarks.frameworks import growth
from benchmarks.frameworks.added_cost import BARE, OURS, SIDES, print_added_cost, take_samples
from benchmarks.gauges import machine, print_table
from benchmarks.server import running_model
from benchmarks.work import MODEL_URL, Load


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frameworks", description=__doc__)
    peers, frameworks = SIDES[2:], growth.frameworks()
    parser.add_argument("--only", choices=["cost", "growth"])
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--repeats", type=int, default=9, help="samples of each side's cost")
    parser.add_argument("--runs", type=int, default=20, help="runs in a sample")
    parser.add_argument("--calls", type=int, default=8, help="tool calls in each of those runs")
    parser.add_argument("--frameworks", nargs="*", choices=frameworks, default=frameworks)
    parser.add_argument("--late", type=int, default=200, help="the round to set against the tenth")
    parser.add_argument("--long-runs", type=int, default=4, help="long runs at once")
    options = parser.parse_args()
    if options.late <= growth.EARLY + 2 * growth.NEIGHBOURS:
        parser.error(f"--late must be over {growth.EARLY + 2 * growth.NEIGHBOURS}")
    return options


async def measure(options: argparse.Namespace) -> None:
    if options.only != "growth":
        load = Load(options.runs, options.calls)
        print_added_cost(await take_samples([BARE, OURS, *options.peers], load, options.repeats))
    if options.only != "cost":
        rows = [await growth.bare_growth(options.late)]
        for framework in options.frameworks:
            rows.append(await growth.hosted_growth(framework, options.late, options.long_runs))
        print_table(["CPU per round, ms", "round 10", f"round {options.late}", "ratio"], rows)


def main() -> None:
    options = parse_options()
    print(machine(), flush=True)
    with running_model() as os.environ[MODEL_URL]:
        asyncio.run(measure(options))


if __name__ == "__main__":
    main()
