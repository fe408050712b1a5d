"""Reads the CPU and memory of processes, and sums up repeated readings."""

import os
import platform
import statistics
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import psutil

MB = 1e6
SAMPLE_EVERY_S = 0.1


def cpu_seconds(pid: int) -> float:
    """User and system time. Children count, living or not, unless this is our own process."""
    process = psutil.Process(pid)
    if pid == os.getpid():
        return sum(process.cpu_times()[:2])
    total = 0.0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / MB


@contextmanager
def cpu_used(pids: Mapping[str, int]) -> Iterator[dict[str, float]]:
    """Seconds for each role, once the block has ended. Finding children is not charged to us."""
    ours_last = sorted(pids, key=lambda role: pids[role] == os.getpid())
    before = {role: cpu_seconds(pids[role]) for role in ours_last}
    used = dict.fromkeys(pids, 0.0)
    yield used
    used |= {role: cpu_seconds(pids[role]) - before[role] for role in reversed(ours_last)}


@contextmanager
def memory_samples(pid: int) -> Iterator[list[float]]:
    """Resident megabytes, from the block's start to its end."""
    samples, ended = [resident_mb(pid)], threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_EVERY_S):
            samples.append(resident_mb(pid))

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        ended.set()
        thread.join()


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def with_spread(values: Sequence[float]) -> str:
    """The median, then the least and the most."""
    median = figure(statistics.median(values))
    return median if len(values) == 1 else f"{median} ({figure(min(values))}-{figure(max(values))})"


def machine() -> str:
    return (
        f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"load average {os.getloadavg()[0]:.1f} at the start"
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, so that it can go into the docs as it is."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)
