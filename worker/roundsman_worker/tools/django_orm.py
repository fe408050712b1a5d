"""Bounds and closes the database connections that users' code opens through Django.

Django gives each thread a connection, and closes it when a request ends. A worker has hundreds of
threads and no requests. None of this does anything in a process that has not imported Django.
"""

import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, wraps
from typing import Any, TypeVar

from roundsman_worker.tools.call_threads import CallThreads, current_call

T = TypeVar("T")

MAX_CONNECTED = 40
"""PostgreSQL allows 100 connections by default, and the site needs some of those."""
KEPT_FOR_JOBS = 5


class Gate:
    """Lets so many threads use the databases at once. Each may open a connection to every one.

    A pool's job has its place until it ends, and an async call until the call is over. Such a call
    may then need a pool's thread, so some places are kept for the jobs that hold those.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._free = threading.Semaphore(limit)
        self._free_for_calls = threading.Semaphore(limit - KEPT_FOR_JOBS)
        self._lock = threading.Lock()
        self._under_way: dict[CallThreads, threading.Lock] = {}
        """Each call that is not over, with a lock that lets only one of its threads queue."""
        self._jobs: dict[int, CallThreads] = {}
        """The pools' threads that have a place, each with the call that it works for."""
        self._calls: set[CallThreads] = set()

    @property
    def is_clogged(self) -> bool:
        with self._lock:
            inside = [*self._jobs.values(), *self._calls]
        return 2 * sum(call.is_overdue for call in inside) >= self._limit

    def enter_job(self, call: CallThreads) -> None:
        if (thread := threading.get_ident()) not in self._jobs:
            with call.paused():
                self._free.acquire()
            with self._lock:
                self._jobs[thread] = call
            call.count_querying(+1)

    def end_job(self) -> None:
        with self._lock:
            if call := self._jobs.pop(threading.get_ident(), None):
                call.count_querying(-1)
                self._free.release()

    def begin_call(self, call: CallThreads) -> None:
        self._under_way[call] = threading.Lock()

    def enter_call(self, call: CallThreads) -> None:
        if (queueing := self._under_way.get(call)) is None:
            return  # work that the call left in the background
        with call.paused(), queueing:
            with self._lock:
                # A job that has a place may be waiting for this thread, which it started.
                if call in self._calls or (call.is_sync and call in self._jobs.values()):
                    return
            self._free_for_calls.acquire()
            self._free.acquire()
            with self._lock:
                self._calls.add(call)
                if call not in self._under_way:
                    self._leave(call)

    def end_call(self, call: CallThreads) -> None:
        with self._lock:
            del self._under_way[call]
            if call in self._calls:
                self._leave(call)

    def _leave(self, call: CallThreads) -> None:
        self._calls.remove(call)
        self._free.release()
        self._free_for_calls.release()


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.aliases: set[str] = set()
        """The databases that it has connected to."""
        self.runs_jobs = False


GATE = Gate(MAX_CONNECTED)
_thread = _ThisThread()


def is_in_use() -> bool:
    """Whether the app has Django. If so, its connections go through the gate from now on."""
    return "django.db" in sys.modules and _gate_connections()


def closing_after(work: Callable[[], T]) -> T:
    """Do a pool's job, and close the connections that it has opened."""
    _thread.runs_jobs = True
    try:
        return work()
    finally:
        _close_connections()
        GATE.end_job()


@asynccontextmanager
async def own_thread(call: CallThreads) -> AsyncIterator[None]:
    """Give a task's async queries a thread and a connection. By default, all tasks share one."""
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            if call.has_used_executor:
                await sync_to_async(_close_connections)()


def _close_connections() -> None:
    while _thread.aliases:
        from django.db import connections  # type: ignore[import-untyped]

        alias = _thread.aliases.pop()
        with suppress(Exception):  # the call's work is done, whatever becomes of this
            connection = connections[alias]
            # The thread's next call must not inherit a tenant's schema, or an open transaction.
            del connections[alias]
            connection.close()


@cache
def _gate_connections() -> bool:
    """Patch Django, which has a signal for a connection that was made, but none to put one off."""
    from django.db.backends.base.base import BaseDatabaseWrapper  # type: ignore[import-untyped]

    connect = BaseDatabaseWrapper.connect

    @wraps(connect)
    def connect_in_turn(connection: Any) -> None:
        if call := current_call.get():
            (GATE.enter_job if _thread.runs_jobs else GATE.enter_call)(call)
        _thread.aliases.add(connection.alias)
        connect(connection)

    BaseDatabaseWrapper.connect = connect_in_turn
    return True
