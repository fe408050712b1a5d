"""The bounds that no rlimit gives: the memory of all of a command's processes, and the disk."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from roundsman.toolsets.sandbox import LimitReached

MB = 1024 * 1024
DISK_RESERVE_MB = 512
"""Left for the host. The embedded store may be on the same disk."""
DISK_SLACK_MB = 16
"""What a command may still write, so that a model can tidy up."""


class Watch:
    def __init__(self, folder: Path, memory_mb: int) -> None:
        self._folder, self._memory_mb = folder, memory_mb
        free = shutil.disk_usage(folder).free
        self._disk_floor = min(DISK_RESERVE_MB * MB, free - DISK_SLACK_MB * MB)

    def look(self, first_pid: int) -> None:
        if shutil.disk_usage(self._folder).free < self._disk_floor:
            raise LimitReached("the host's disk is nearly full")
        processes, most_kb = list(_family_of(first_pid)), self._memory_mb * 1024
        # The first sum is cheap, but counts a page once for each process that shares it.
        if all(sum(map(measure, processes)) > most_kb for measure in (_resident_kb, _share_kb)):
            raise LimitReached(f"it used over {self._memory_mb} MB of memory")


def can_watch() -> bool:
    return Path("/proc/thread-self/children").exists()


def _family_of(first_pid: int) -> Iterator[list[Path]]:
    """Each process's threads. An orphan goes to the sandbox's own init, so none is missed."""
    waiting = [str(first_pid)]
    while waiting:
        threads: list[Path] = []
        with suppress(OSError):  # it has ended
            threads += Path("/proc", waiting.pop(), "task").iterdir()
        waiting += [pid.decode() for each in threads for pid in _read(each / "children").split()]
        yield threads


def _resident_kb(threads: list[Path]) -> int:
    return _first_sum(threads, "status", rb"(?m)^Rss(?:Anon|Shmem):\s+(\d+)")


def _share_kb(threads: list[Path]) -> int:
    """A process can hide this figure, and then counts in full."""
    share = _first_sum(threads, "smaps_rollup", rb"(?m)^Pss_(?:Anon|Shmem):\s+(\d+)")
    return share or _resident_kb(threads)


def _first_sum(threads: list[Path], file: str, pattern: bytes) -> int:
    """Any thread speaks for its process, unless it has ended."""
    sums = (sum(map(int, re.findall(pattern, _read(thread / file)))) for thread in threads)
    return next(filter(None, sums), 0)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
