"""The CPU that it takes to import the package and to start each command."""

import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from statistics import median

from typer.main import get_group

from benchmarks.gauges import figure, print_table, with_spread
from roundsman_kit.cli import app
from tests.support.processes import ROUNDSMAN

COMMANDS = tuple(get_group(app).commands)
PROGRAMS = (
    "import pydantic.main, redis",
    "import roundsman",
    "from roundsman import Client",
)


def time_starts(commands: Sequence[str], repeats: int, programs: Sequence[str] = PROGRAMS) -> None:
    """All take turns, and each ratio is to the bare interpreter of the same turn."""
    starts = {f"python -c '{code}'": [sys.executable, "-c", code] for code in ("pass", *programs)}
    starts |= {f"roundsman {name} --help": [*ROUNDSMAN, name, "--help"] for name in commands}
    turns = [[_cpu_ms(start) for start in starts.values()] for _ in range(repeats)]
    rows = [
        [name, figure(median(t[n] for t in turns)), with_spread([t[n] / t[0] for t in turns])]
        for n, name in enumerate(starts)
    ]
    print_table(["start", "CPU, ms", "to a bare Python"], rows)


def _cpu_ms(command: list[str]) -> float:
    # An installed package has its bytecode.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, env=env, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
