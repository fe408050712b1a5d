"""What one call of users' code has running in threads, and how long it was kept waiting."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any


class CallThreads:
    """The jobs that one call of users' code runs in threads, and its time waiting for them."""

    def __init__(self, *, is_tool: bool, timeout_s: float) -> None:
        self.is_tool = is_tool
        self.timeout_s = timeout_s
        self.is_sync = False
        """True while the call is one job, and nothing of it runs on the event loop."""
        self.is_built_in = False
        self.has_returned = False
        self.has_used_executor = False
        """Whether it gave work to an executor of its own, as `sync_to_async` does."""
        self._lock = threading.Lock()
        self._jobs: dict[Future[Any], bool] = {}
        """Its unfinished jobs, and whether each is waiting for a thread."""
        self._waiting = self._paused = self._querying = 0
        self._waited_s = 0.0
        self._began = self._changed = time.monotonic()

    @property
    def jobs(self) -> list[Future[Any]]:
        with self._lock:
            return [job for job in self._jobs if not job.done()]

    @property
    def is_waiting(self) -> bool:
        """Whether it needs a thread and has none, or is paused with no query under way."""
        is_paused = self._paused > 0 and not self._querying
        return is_paused or 0 < self._waiting == len(self._jobs)

    @property
    def waited_s(self) -> float:
        with self._lock:
            return self._waited_s + self.is_waiting * (time.monotonic() - self._changed)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._began - self.waited_s > self.timeout_s

    def add(self, job: Future[Any], *, waits: bool) -> None:
        self.update(job, waits=waits)
        job.add_done_callback(partial(self.update, waits=False))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep this time from counting against the call's time-out."""
        with self._changing():
            self._paused += 1
        try:
            yield
        finally:
            with self._changing():
                self._paused -= 1

    def count_querying(self, change: int) -> None:
        """A job at the database may hang, so its time counts even while another job is paused."""
        with self._changing():
            self._querying += change

    def update(self, job: Future[Any], *, waits: bool) -> None:
        with self._changing():
            self._waiting -= self._jobs.pop(job, False)
            if not job.done():
                self._jobs[job] = waits
                self._waiting += waits

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            self._waited_s += self.is_waiting * (now - self._changed)
            self._changed = now
            yield


current_call: ContextVar[CallThreads | None] = ContextVar("current_call", default=None)
