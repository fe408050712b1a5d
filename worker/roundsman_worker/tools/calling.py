"""Calls users' code, sync or async, so that nothing it does can harm the worker."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from roundsman.runtime import sentry
from roundsman_worker.tools import django_orm
from roundsman_worker.tools.around import Around
from roundsman_worker.tools.call_threads import CallThreads, current_call
from roundsman_worker.tools.outcomes import Raised as Raised
from roundsman_worker.tools.outcomes import Returned as Returned
from roundsman_worker.tools.threads import NeverStarted, Threads, is_own

T = TypeVar("T")

HOOK_TIMEOUT_S = 30
MIN_WAIT_S = 0.01


class WouldBlock(Exception):
    """Raised by a conversion that must be made again in a thread, off the event loop."""


def _unchanged(value: Any, may_block: bool = True) -> Any:
    return value


class UserCall:
    """One call of users' code, which starts as soon as it is created. Sync code gets a thread."""

    def __init__(
        self,
        call: Callable[[], Any],
        then: Callable[..., Any] | None = None,
        around: Around | None = None,
    ) -> None:
        """Start the call. `then` converts a tool's value, in its thread. A hook has none."""
        self._threads = CallThreads(is_tool=then is not None, timeout_s=HOOK_TIMEOUT_S)
        self._threads.is_built_in = is_own(call)
        self._is_abandoned = self._is_withdrawn = False
        self._around = around
        is_users = around is not None or not self._threads.is_built_in
        self._may_use_django = is_users and django_orm.is_in_use()
        self.task = asyncio.create_task(self._run(call, then or _unchanged))
        if self._may_use_django:
            django_orm.GATE.begin_call(self._threads)
            self.over.add_done_callback(lambda _: django_orm.GATE.end_call(self._threads))

    @property
    def over(self) -> asyncio.Future[Any]:
        """A future that is done once none of the call's code is running, however late that is.

        It covers the call's task, and all that the call gave to a pool of threads or processes, or
        started as an asyncio subprocess. Each read makes a new future, which may be cancelled.
        """
        loop = self.task.get_loop()
        over = loop.create_future()

        def check(_: object = None) -> None:
            if not self.task.done():
                self.task.add_done_callback(check)
            elif jobs := self._threads.jobs:
                jobs[0].add_done_callback(check_from_thread)
            elif not over.done():
                over.set_result(None)

        def check_from_thread(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(check)

        check()
        return over

    @property
    def has_work_left(self) -> bool:
        return bool(self._threads.jobs)

    def withdraw(self) -> None:
        """Cancel the call if it is still waiting for a thread. It then raises `NeverStarted`."""
        if self._threads.is_sync:
            self._is_withdrawn |= any(job.cancel() for job in self._threads.jobs)

    async def wait(
        self, timeout_s: float, interrupt: asyncio.Future[None] | None = None
    ) -> Returned | Raised | None:
        """Wait for the result, or return None if it does not come in time.

        A coroutine is then cancelled, but a thread runs on. Time spent waiting for a thread, or
        for a turn at Django's database, does not count.
        """
        threads = self._threads
        threads.timeout_s, extended_s = timeout_s, threads.waited_s
        await first_of(self.task, interrupt, timeout_s)
        while timeout_s > 0 and not (self.task.done() or (interrupt and interrupt.done())):
            extension_s = threads.waited_s - extended_s
            if extension_s < MIN_WAIT_S and not threads.is_waiting:
                break
            extended_s += extension_s
            await first_of(self.task, interrupt, max(extension_s, MIN_WAIT_S))
        if self.task.done():
            return self.task.result()
        self._is_abandoned = True
        self.withdraw()
        if not threads.is_sync:
            self.task.cancel()
        return None

    async def _run(self, call: Callable[[], Any], then: Callable[..., Any]) -> Returned | Raised:
        threads = self._threads
        Threads.ensure(asyncio.get_running_loop())
        current_call.set(threads)
        try:
            if inspect.iscoroutinefunction(call):
                return await self._run_async(partial(_awaited, call, then))
            result = await self._run_sync(partial(_guarded, call, then))
            if not (isinstance(result, Returned) and inspect.isawaitable(result.value)):
                return result
            if self._is_abandoned and inspect.iscoroutine(result.value):
                result.value.close()  # nothing would ever cancel it
                raise asyncio.CancelledError
            return await self._run_async(partial(_awaited, result.unwrap, then))
        except BaseException as error:  # `sys.exit()` too, which would kill the event loop
            return Raised(NeverStarted() if self._is_withdrawn else error)
        finally:
            threads.has_returned = True

    async def _run_async(
        self, work: Callable[[], Awaitable[Returned | Raised]]
    ) -> Returned | Raised:
        if self._around:
            work = partial(self._around.in_task, work)
        if not self._may_use_django:
            return await work()
        async with django_orm.own_thread(self._threads):
            return await work()

    async def _run_sync(self, work: Callable[[], Returned | Raised]) -> Returned | Raised:
        if not self._around:
            return await self._in_thread(work)
        result = await self._in_thread(partial(self._around.in_thread, work))
        return result or await self._run_async(partial(self._in_thread, work))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        if self._is_abandoned:
            raise asyncio.CancelledError
        self._threads.is_sync = True
        result = await asyncio.to_thread(work)
        self._threads.is_sync = False
        return result


async def _awaited(
    call: Callable[[], Awaitable[Any]], then: Callable[..., Any]
) -> Returned | Raised:
    try:
        value = await call()
    except Exception as error:
        sentry.keep_scope(error)
        raise
    try:
        return Returned(then(value, may_block=False))
    except WouldBlock:
        return await asyncio.to_thread(_guarded, lambda: value, then)


def _guarded(call: Callable[[], Any], then: Callable[[Any], Any]) -> Returned | Raised:
    try:
        value = call()
        return Returned(value if inspect.isawaitable(value) else then(value))
    except BaseException as error:
        sentry.keep_scope(error)
        return Raised(error)


async def first_of(
    work: asyncio.Future[Any], interrupt: asyncio.Future[None] | None, timeout_s: float
) -> None:
    if not work.done():
        await asyncio.sleep(0)  # most work is over in one step, and then needs no timer
    if not work.done():
        awaited = [work, interrupt] if interrupt else [work]
        await asyncio.wait(awaited, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)


async def call_hook(hook: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Returned | Raised:
    result = await UserCall(partial(hook, *args, **kwargs)).wait(HOOK_TIMEOUT_S)
    return result or Raised(TimeoutError(f"it took over {HOOK_TIMEOUT_S} s"))
