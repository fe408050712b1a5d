"""Run many seeds and print a tally, or replay one and print its history."""

import argparse
import sys
import time

from tests.simulation.batch import Totals, run_batch
from tests.simulation.mutations import SAFEGUARDS, without
from tests.simulation.schedules import simulate_schedules
from tests.simulation.server import own_server
from tests.simulation.simulate import simulate

PROGRESS_S = 60
INTERRUPTED = 130
SIMULATIONS = {"runs": simulate, "schedules": simulate_schedules}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--of", choices=SIMULATIONS, default="runs", help="what to simulate")
    parser.add_argument("--seeds", type=int, default=100, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run them")
    parser.add_argument("--seed", type=int, help="replay this one")
    parser.add_argument("--without", choices=SAFEGUARDS, help="take out a safeguard")
    options = parser.parse_args()

    totals = Totals()
    if options.seed is None:
        run_many(options, totals)
        print(*totals.tally_lines(), sep="\n")
    else:
        with own_server() as connection, without(options.without):
            result = SIMULATIONS[options.of](connection, options.seed)
        totals.add(result)
        print(*result.history, sep="\n")
    print(*totals.violation_lines(), sep="\n")
    if totals.failed:
        return 1
    return INTERRUPTED if options.seed is None and totals.seeds < options.seeds else 0


def run_many(options, totals):
    seeds, told_at = range(options.first, options.first + options.seeds), time.monotonic()
    for result in run_batch(SIMULATIONS[options.of], seeds, options.jobs, options.without):
        totals.add(result)
        if time.monotonic() - told_at > PROGRESS_S:
            told_at = time.monotonic()
            failures = {check: list(details) for check, details in totals.examples.items()}
            progress = f"{totals.seeds} of {len(seeds)} seeds, {totals.failed} with violations"
            print(progress, failures or "", flush=True)


if __name__ == "__main__":
    sys.exit(main())
