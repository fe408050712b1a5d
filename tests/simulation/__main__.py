"""Run many seeds and print a tally, or replay one and print its history."""

import argparse
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tests.simulation.mutations import SAFEGUARDS, without
from tests.simulation.network import Socket
from tests.simulation.simulate import add_up, simulate
from tests.support.processes import RedisServer

SEEDS_SHOWN = 8

connect = cache(Socket)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run them")
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--without", choices=SAFEGUARDS, help="take out a safeguard")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder), "--appendonly", "no")
        try:
            if options.seed is None:
                results = run_batch(server.port, options)
                print_tally(results)
            else:
                results = [run_seed(server.port, options.without, options.seed)]
                print(*results[0].history, sep="\n")
        finally:
            server.kill()
    print_violations(results)
    return 1 if any(result.violations for result in results) else 0


def run_seed(port, safeguard, seed):
    with without(safeguard):
        try:
            return simulate(connect(port), seed)
        except Exception as error:
            error.add_note(f"Replay it with --seed {seed}.")
            raise


def run_briefly(port, safeguard, seed):
    return replace(run_seed(port, safeguard, seed), history=[])


def run_batch(port, options):
    seeds = range(options.first, options.first + options.seeds)
    with ProcessPoolExecutor(options.jobs) as pool:
        return list(pool.map(partial(run_briefly, port, options.without), seeds, chunksize=10))


def print_tally(results):
    print(f"seeds: {len(results)}")
    for heading, counts in add_up(result.tally for result in results).items():
        total = f" ({counts.total()})" if heading in ("faults", "endings", "resolutions") else ""
        print(f"{heading}{total}:", ", ".join(f"{n} {name}" for name, n in counts.most_common()))


def print_violations(results):
    by_check = defaultdict(dict)
    for result in results:
        for check, detail in result.violations:
            by_check[check].setdefault(result.seed, detail)
    print(f"seeds with violations: {sum(bool(result.violations) for result in results)}")
    for check, details in by_check.items():
        seeds = list(details)[:SEEDS_SHOWN]
        print(f"  {check}: {len(details)}, such as {seeds}\n    {details[seeds[0]]}")


if __name__ == "__main__":
    sys.exit(main())
