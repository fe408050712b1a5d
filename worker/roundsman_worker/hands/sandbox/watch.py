"""The bounds that no rlimit gives: the memory of all of a command's processes, and the disk."""

import re
import shutil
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
        processes, most = _processes_beside(first_pid), self._memory_mb * MB
        # The first sum is cheap, but counts a page once for each process that shares it.
        if (
            _sum(processes, "status", "Rss") > most
            and _sum(processes, "smaps_rollup", "Pss_") > most
        ):
            raise LimitReached(f"it used over {self._memory_mb} MB of memory")


def _processes_beside(first_pid: int) -> list[Path]:
    """From the sandbox's own /proc. Until that is mounted, the path leads to the host's."""
    with suppress(OSError):
        proc = Path(f"/proc/{first_pid}/root/proc")
        if proc.stat().st_dev != Path("/proc").stat().st_dev:
            return [entry for entry in proc.iterdir() if entry.name.isdigit()]
    return []


def _sum(processes: list[Path], file: str, measure: str) -> int:
    pattern, total_kb = re.compile(rf"^{measure}(?:Anon|Shmem):\s+(\d+)".encode(), re.MULTILINE), 0
    for process in processes:
        with suppress(OSError):  # it has ended
            total_kb += sum(map(int, pattern.findall((process / file).read_bytes())))
    return total_kb * 1024
