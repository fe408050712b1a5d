"""Kills, pauses and restarts a real fleet under load, and checks that its promises held."""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.storm import run_storm


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    for name, default, meaning in (
        ("runs", 1000, "jobs to submit"),
        ("faults", 100, "kills, pauses and drains"),
        ("seconds", 170, "over which both are spread"),
        ("workers", 4, "processes"),
        ("far-workers", 2, "processes that serve only remote tools"),
        ("dispatchers", 2, "processes"),
    ):
        parser.add_argument(
            f"--{name}", type=positive, default=default, help=f"{meaning} ({default})"
        )
    parser.add_argument(
        "--seed",
        type=int,
        default=secrets.randbelow(10**6),
        help="fixes the jobs and the order of the faults, though not what they interrupt",
    )
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fleet is ended too
    folder = Path(tempfile.mkdtemp(prefix="roundsman-chaos-"))
    print(f"Seed {options.seed}. Logs are in {folder}, and are kept on failure.", file=sys.stderr)
    report = run_storm(folder, **vars(options))
    print(*report.lines(), sep="\n")
    if report.passed:
        shutil.rmtree(folder)
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
