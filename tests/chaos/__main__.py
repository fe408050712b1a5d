"""Strikes a real fleet under load, and checks that its promises held."""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import KINDS
from tests.chaos.storm import run_storm

RUNS_PER_FAULT = 6
SECONDS_PER_FAULT = 1.9
SENTINELS_SHARE = 0.3


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def read_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos",
        description=__doc__,
        epilog="kinds:\n" + "\n".join(f"  {kind:<11}{what}" for kind, what in KINDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help="of fault (all)"
    )
    for name, default, meaning in (
        ("faults", 100, "blows to processes (100)"),
        ("runs", None, f"jobs to submit ({RUNS_PER_FAULT} for each fault)"),
        ("seconds", None, f"over which both are spread ({SECONDS_PER_FAULT} for each fault)"),
        ("workers", 4, "processes (4)"),
        ("far-workers", 2, "processes that serve only remote tools (2)"),
        ("dispatchers", 2, "processes (2)"),
    ):
        parser.add_argument(f"--{name}", type=positive, default=default, help=meaning)
    parser.add_argument(
        "--seed",
        type=int,
        default=secrets.randbelow(10**6),
        help="fixes the jobs and the order of the faults, though not what they interrupt",
    )
    options = parser.parse_args()
    if "deploys" in options.kinds and options.workers < 3:
        parser.error("deploys need 3 workers: one of each version, and one to change")
    options.runs = options.runs or options.faults * RUNS_PER_FAULT
    options.seconds = options.seconds or options.faults * SECONDS_PER_FAULT
    return vars(options) | {"kinds": set(options.kinds)}


def storms(options):
    """Under Sentinel a stall becomes a failover, so with both kinds there are two fleets."""
    if not options["kinds"] >= {"stalls", "failovers"}:
        return [options]
    part = {name: round(options[name] * SENTINELS_SHARE) for name in ("faults", "runs", "seconds")}
    rest = {name: options[name] - size for name, size in part.items()}
    single = options | rest | {"kinds": options["kinds"] - {"failovers"}}
    return [single, options | part] if all(part.values()) else [single]


def main():
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fleet is ended too
    folder = Path(tempfile.mkdtemp(prefix="roundsman-chaos-"))
    seed = options["seed"]
    print(f"Seed {seed}. Logs are in {folder}, and are kept on failure.", file=sys.stderr)
    first, *others = (
        run_storm(folder / f"storm-{number}", **storm)
        for number, storm in enumerate(storms(options), 1)
    )
    report = sum(others, first)
    print(f"Seed {seed}:", "\n".join(report.lines()))
    if report.passed:
        shutil.rmtree(folder)
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
