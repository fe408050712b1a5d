"""The loops that a worker keeps between rounds, since a replay costs as much as the run so far."""

import asyncio
from typing import NamedTuple

from roundsman.core.state.run import Run
from roundsman.runtime.settings import DEFAULT_KEPT_LOOPS_MB
from roundsman_worker.loops.loop import HostedLoop

BYTES_PER_LOGGED_CHAR = 8
BYTES_PER_FILE_BYTE = 4
"""A loop has each of the job's files in several forms, most of them base64."""
IDLE_S = 300


class _Kept(NamedTuple):
    loop: HostedLoop
    size: int
    expiry: asyncio.TimerHandle


class KeptLoops:
    """As with the cache of runs, a round takes its loop out, and puts it back after its commit."""

    def __init__(self, max_mb: int = DEFAULT_KEPT_LOOPS_MB) -> None:
        self._max_bytes = max_mb * 1_000_000
        self._kept: dict[str, _Kept] = {}
        self._bytes = 0

    def take(self, run: Run) -> HostedLoop | None:
        if (loop := self._remove(run.id)) is None:
            return None
        # After an ending, a person may have changed an outcome that the loop was given.
        if loop.run is run and loop.endings == run.endings and loop.port.failure is None:
            return loop
        loop.close()
        return None

    def put(self, loop: HostedLoop, log_chars: int) -> None:
        run_id, size = loop.run.id, loop.framework.kept_bytes + BYTES_PER_LOGGED_CHAR * log_chars
        size += BYTES_PER_FILE_BYTE * sum(file.size_bytes for file in loop.run.job.attachments)
        self._drop(run_id)
        expiry = asyncio.get_running_loop().call_later(IDLE_S, self._drop, run_id)
        self._kept[run_id] = _Kept(loop, size, expiry)
        self._bytes += size
        while self._bytes > self._max_bytes and len(self._kept) > 1:
            self._drop(next(iter(self._kept)))

    def _drop(self, run_id: str) -> None:
        if loop := self._remove(run_id):
            loop.close()

    def _remove(self, run_id: str) -> HostedLoop | None:
        if (kept := self._kept.pop(run_id, None)) is None:
            return None
        kept.expiry.cancel()
        self._bytes -= kept.size
        return kept.loop
