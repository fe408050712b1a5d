"""A small process beside the worker, which tells the store whether the worker is alive.

A tool that holds the GIL silences every thread of the worker, but not another process.
"""

import gc
import mmap
import os
import select
import signal
import socket
import time
import warnings
from contextlib import suppress
from pathlib import Path

import psutil

from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store

LOOP_DEAD_S = 60.0
"""Code that blocks the event loop for less than this loses no lease."""

_PULSE, _KILLED = 0, 1  # the bytes of the memory that the two processes share
_STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_GROUP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)

logger = get_logger(__name__)


class Watchdog:
    """The worker's handle on its watchdog. Create it before any thread starts, since it forks."""

    def __init__(self, settings: Settings, worker: str, every_s: float) -> None:
        self._shared = mmap.mmap(-1, 2)
        self._socket, theirs = socket.socketpair()
        process = psutil.Process()
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if not (middle := os.fork()):
                try:
                    # A grandchild, so that a worker which replaces itself leaves no zombie.
                    if not os.fork():
                        _detach(keep=theirs.fileno())
                        theirs.sendall(str(os.getpid()).encode())
                        _WatchLoop(settings, worker, process, theirs, self._shared).run(every_s)
                finally:
                    os._exit(0)
        with suppress(ChildProcessError):  # the app ignores SIGCHLD
            os.waitpid(middle, 0)
        self.pid = int(self._socket.recv(32))
        self._socket.setblocking(False)
        os.register_at_fork(after_in_child=self._socket.close)  # or it would outlive the worker

    def pulse(self) -> None:
        """Signal that the event loop is running. The watchdog starts with the first pulse."""
        self._shared[_PULSE] = self._shared[_PULSE] % 255 + 1

    @property
    def is_gone(self) -> bool:
        try:
            return not self._socket.recv(1)
        except BlockingIOError:
            return False
        except OSError:
            return True

    @property
    def has_killed(self) -> bool:
        """Whether the watchdog has sent SIGKILL, which a container's first process ignores."""
        return bool(self._shared[_KILLED])


class _WatchLoop:
    """The loop that runs in the watchdog's process."""

    def __init__(
        self,
        settings: Settings,
        worker: str,
        process: psutil.Process,
        worker_socket: socket.socket,
        shared: mmap.mmap,
    ) -> None:
        self._worker, self._process, self._shared = worker, process, shared
        self._lease_ms = settings.lease_ms
        self._fleet = Store.open(settings, blocking=True).fleet
        self._hang_up = select.poll()
        self._hang_up.register(worker_socket, select.POLLIN)

    def run(self, every_s: float) -> None:
        pulse, silent_s, checked_at = 0, 0.0, time.monotonic()
        while not self._hang_up.poll(every_s * 1000) and (status := self._status()):
            # A longer gap may be a pause of the whole machine, which is not the loop's fault.
            now = time.monotonic()
            passed_s, checked_at = min(now - checked_at, 2 * every_s), now
            if pulse != self._shared[_PULSE]:
                pulse, silent_s = self._shared[_PULSE], 0.0
            elif pulse and status not in _STOPPED:
                silent_s += passed_s
            if silent_s > LOOP_DEAD_S:
                self._kill()
            if pulse:
                is_running = status not in _STOPPED and not self._shared[_KILLED]
                with suppress(Exception):  # the worker's own heartbeat logs the store's errors
                    run_blocking(
                        self._fleet.vouch(self._worker, self._lease_ms, is_running=is_running)
                    )
        if pulse or self._shared[_PULSE]:
            run_blocking(self._fleet.report_exit(self._worker))

    def _status(self) -> str | None:
        """The worker's process status, or None once it has died."""
        with suppress(psutil.NoSuchProcess):
            if self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return str(self._process.status())
        return None

    def _kill(self) -> None:
        self._shared[_KILLED] = 1
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        logger.error("the event loop is blocked, so this worker is killed", seconds=LOOP_DEAD_S)


def _detach(keep: int) -> None:
    """Close the worker's locks, pipes and sockets, and ignore the signals that are meant for it."""
    gc.freeze()  # a collection would copy the worker's pages, and run the app's finalizers
    for number in _GROUP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Replaced rather than closed, so that no object of the worker's refers to a socket of ours.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {2, keep, null}:
        os.dup2(null, descriptor)
