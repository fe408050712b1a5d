"""Times every feature through the client, HTTP, commands and console, and each command's start."""

import argparse
import asyncio

from benchmarks.gauges import machine
from benchmarks.interfaces.searches import time_searches
from benchmarks.interfaces.starts import COMMANDS, time_starts
from benchmarks.interfaces.timing import print_comparison, time_features

PARTS = ("features", "searches", "starts")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--sizes",
        nargs=2,
        type=int,
        default=(50, 5000),
        metavar=("SMALL", "LARGE"),
        help="in tenants, from 10 to 10,000; all else is in proportion",
    )
    parser.add_argument("--runs", type=int, default=100_000, help="to search among; 10 or more")
    parser.add_argument(
        "--archived", type=float, default=0.5, metavar="SHARE", help="of those runs, from 0 to 1"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the features that repeat")
    parser.add_argument("--commands", nargs="*", choices=COMMANDS, default=COMMANDS)
    options = parser.parse_args()
    print(machine(), flush=True)
    if "features" in options.parts:
        fleets = (time_features(size, options.repeats, options.only) for size in options.sizes)
        print_comparison(*map(asyncio.run, fleets))
    if "searches" in options.parts:
        asyncio.run(time_searches(options.runs, options.repeats, options.archived))
    if "starts" in options.parts:
        time_starts(options.commands, options.repeats)


if __name__ == "__main__":
    main()
