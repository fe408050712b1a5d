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

MAX_CONNECTED_CALLS = 40
"""PostgreSQL allows 100 connections by default, and the site needs some of those."""


class Gate:
    """Lets so many calls use the database at once. One that is in may open further connections.

    A bound on the connections themselves would deadlock calls that each need a second one.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._free = limit, threading.Semaphore(limit)
        self._lock = threading.Lock()
        self._under_way: dict[CallThreads, threading.Lock] = {}
        """Each call that is not over, with a lock that lets only one of its threads queue."""
        self._inside: set[CallThreads] = set()

    @property
    def is_clogged(self) -> bool:
        with self._lock:
            return 2 * sum(call.is_overdue for call in self._inside) >= self._limit

    def begin(self, call: CallThreads) -> None:
        self._under_way[call] = threading.Lock()

    def enter(self, call: CallThreads) -> None:
        if (queueing := self._under_way.get(call)) is None:
            return  # work that the call left in the background
        with call.paused(), queueing:
            if call in self._inside:
                return
            self._free.acquire()
            with self._lock:
                if call in self._under_way:
                    self._inside.add(call)
                else:
                    self._free.release()

    def end(self, call: CallThreads) -> None:
        with self._lock:
            del self._under_way[call]
            if call in self._inside:
                self._inside.remove(call)
                self._free.release()


class _Opened(threading.local):
    def __init__(self) -> None:
        self.aliases: set[str] = set()


GATE = Gate(MAX_CONNECTED_CALLS)
_opened = _Opened()


def is_in_use() -> bool:
    """Whether the app has Django. If so, its connections go through the gate from now on."""
    return "django.db" in sys.modules and _gate_connections()


def closing_after(work: Callable[[], T]) -> T:
    """Do the work, and close the connections that this thread has opened."""
    try:
        return work()
    finally:
        _close_connections()


@asynccontextmanager
async def own_thread() -> AsyncIterator[None]:
    """Give a task's async queries a thread and a connection. By default, all tasks share one."""
    from asgiref.sync import ThreadSensitiveContext, sync_to_async

    async with ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync_to_async(_close_connections)()


def _close_connections() -> None:
    while _opened.aliases:
        from django.db import connections  # type: ignore[import-untyped]

        alias = _opened.aliases.pop()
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
            GATE.enter(call)
        _opened.aliases.add(connection.alias)
        connect(connection)

    BaseDatabaseWrapper.connect = connect_in_turn
    return True
