"""The worker's thread pools, which track the call that each job belongs to."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import (
    Executor,
    Future,
    InvalidStateError,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any

from roundsman.authoring.port import WORKER_THREADS
from roundsman.authoring.tools import TransientError
from roundsman.runtime.settings import DEFAULT_CONCURRENCY
from roundsman_worker.tools import django_orm
from roundsman_worker.tools.call_threads import CallThreads, current_call

MIN_DEFAULT_THREADS = 128
OWN_THREADS = 32
IDLE_S = 10

# Name look-ups, and what built-in tools do in a thread, are the worker's work inside a user's call.
_OWN_PACKAGES = ("roundsman", "roundsman_worker", "socket")
_FOLLOWED_EXECUTORS = (ThreadPoolExecutor, ProcessPoolExecutor)


class NeverStarted(TransientError):
    """A tool call was withdrawn while it waited for a thread. None of its code has run."""

    def __init__(self) -> None:
        super().__init__("The call was not started, because its worker had no thread free.")


def default_threads(slots: int) -> int:
    """The default pool size: two threads a slot, so each has one until the pool is clogged."""
    return max(2 * slots, MIN_DEFAULT_THREADS)


@dataclass(eq=False)
class _Job:
    work: Callable[[], Any]
    call: CallThreads | None
    future: Future[Any] = field(default_factory=Future)

    @property
    def may_be_withdrawn(self) -> bool:
        return self.call is not None and self.call.is_tool and self.call.is_sync

    def withdraw(self) -> None:
        with suppress(InvalidStateError):  # it was cancelled
            self.future.set_exception(NeverStarted())

    def run(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        if self.call:
            self.call.update(self.future, waits=False)
        try:
            self.future.set_result(django_orm.closing_after(self.work))
        except BaseException as error:
            self.future.set_exception(error)


class _Pool:
    """A bounded pool of daemon threads. `ThreadPoolExecutor` would join a hung one at exit."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._changed = threading.Condition()
        self._queue: deque[_Job] = deque()
        self._running: set[_Job] = set()
        self._threads = 0
        self._is_starting = self._is_draining = False

    @property
    def is_clogged(self) -> bool:
        with self._changed:
            calls = [job.call for job in self._running if job.call]
        return 2 * sum(call.is_overdue for call in calls) >= self._limit

    def submit(self, job: _Job) -> None:
        with self._changed:
            is_full = len(self._running) + len(self._queue) >= self._limit
            if job.call:
                job.call.add(job.future, waits=is_full or job.call.is_sync)
            if is_full and self._is_draining and job.may_be_withdrawn:
                return job.withdraw()
            self._queue.append(job)
            self._changed.notify()
        return self._grow()

    def drain(self) -> None:
        with self._changed:
            self._is_draining = True
            free = max(0, self._limit - len(self._running))
            for job in list(self._queue)[free:]:
                if job.may_be_withdrawn:
                    self._queue.remove(job)
                    job.withdraw()
        self._grow()

    def _grow(self) -> None:
        """Start a thread if one is needed. Each starts the next, as a busy GIL makes that slow."""
        with self._changed:
            # What cannot be withdrawn must not wait out the drain behind threads that hang.
            max_threads = 2 * self._limit if self._is_draining else self._limit
            wanted = min(max_threads, len(self._running) + len(self._queue))
            if self._is_starting or self._threads >= wanted:
                return
            self._is_starting = True
            self._threads += 1
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # the system allows no more, so the queue is left to those there are
            with self._changed:
                self._is_starting = False
                self._threads -= 1
                while self._queue and not self._threads:
                    self._queue.popleft().withdraw()

    def _serve(self) -> None:
        self._is_starting = False
        self._grow()
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue, IDLE_S):
                self._threads -= 1
                return False
            job = self._queue.popleft()
            self._running.add(job)
        job.run()
        with self._changed:
            self._running.remove(job)
        return True


class Threads:
    """Takes over a loop's `run_in_executor`, and so its `asyncio.to_thread`.

    Tools, hooks and the worker itself each have a pool, so that none waits behind another.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: int) -> None:
        self._loop = loop
        self._tools = _Pool("roundsman-tool", limit)
        self._hooks = _Pool("roundsman-hook", limit)
        self._own = _Pool("roundsman-own", OWN_THREADS)
        # A default executor would not see the work that a tool gives to an executor of its own.
        vars(loop)["run_in_executor"] = self._run_in_executor
        for name in ("subprocess_exec", "subprocess_shell"):
            vars(loop)[name] = partial(_follow_subprocess, getattr(loop, name))
        _follow_executors()

    @classmethod
    def ensure(cls, loop: asyncio.AbstractEventLoop) -> None:
        """Install the pools on a loop that no worker has set up, such as a `TestFleet`'s."""
        if isinstance(loop, asyncio.BaseEventLoop) and "run_in_executor" not in vars(loop):
            cls(loop, default_threads(DEFAULT_CONCURRENCY))

    @property
    def are_clogged(self) -> bool:
        """Whether calls that are past their time-out hold half of a pool, or of the connections."""
        return self._tools.is_clogged or self._hooks.is_clogged or django_orm.GATE.is_clogged

    def drain(self) -> None:
        """Withdraw, from now on, each tool call that finds no free thread."""
        self._tools.drain()
        self._hooks.drain()

    def _run_in_executor(
        self, executor: Executor | None, function: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        call = current_call.get()
        if call is None or (not call.is_sync and is_own(function)):
            pool, call = self._own, None
        else:
            pool = self._tools if call.is_tool else self._hooks
            if call.has_returned and not call.jobs:  # a task that the call left in the background
                call = None
        if executor is None or executor is WORKER_THREADS:
            pool.submit(job := _Job(partial(function, *args), call))
            return asyncio.wrap_future(job.future, loop=self._loop)
        if call:
            call.has_used_executor = True
        future = executor.submit(function, *args)
        if call and not isinstance(executor, _FOLLOWED_EXECUTORS):
            call.add(future, waits=False)
        return asyncio.wrap_future(future, loop=self._loop)


def _call_to_follow() -> CallThreads | None:
    """The tool call that new work belongs to. Built-in tools manage their own processes."""
    call = current_call.get()
    return call if call and call.is_tool and not (call.is_built_in or call.has_returned) else None


@cache
def _follow_executors() -> None:
    """Track work that a tool gives to a pool of its own, by patching the standard library."""

    def following(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
        @wraps(submit)
        def submit_and_follow(*args: Any, **kwargs: Any) -> Future[Any]:
            future = submit(*args, **kwargs)
            if call := _call_to_follow():
                call.add(future, waits=False)
            return future

        return submit_and_follow

    for kind in _FOLLOWED_EXECUTORS:
        kind.submit = following(kind.submit)  # type: ignore[method-assign]


async def _follow_subprocess(start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Start a process and track it, since cancelling the call that waits does not stop it."""
    transport, protocol = await start(*args, **kwargs)
    if (call := _call_to_follow()) and transport.get_returncode() is None:
        exited: Future[None] = Future()
        exited.set_running_or_notify_cancel()
        call.add(exited, waits=False)
        notify_protocol = protocol.process_exited

        def process_exited() -> None:
            exited.set_result(None)
            notify_protocol()

        protocol.process_exited = process_exited
    return transport, protocol


def is_own(function: Any) -> bool:
    while isinstance(function, partial):
        # `to_thread` passes `partial(context.run, function)`.
        is_context = getattr(function.func, "__qualname__", "") == "Context.run"
        function = function.args[0] if is_context and function.args else function.func
    if getattr(function, "runs_users_code", False):
        return False
    return str(getattr(function, "__module__", "")).partition(".")[0] in _OWN_PACKAGES
