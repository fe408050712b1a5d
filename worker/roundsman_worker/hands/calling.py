"""Calls users' code, sync or async, so that nothing it does can harm the worker."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

HOOK_TIMEOUT_S = 30

# Slots bound how many threads there are. A bound here would let a call time out in a queue.
_THREADS = ThreadPoolExecutor(max_workers=sys.maxsize, thread_name_prefix="roundsman-tool")


@dataclass(slots=True)
class Returned:
    value: Any

    def unwrap(self) -> Any:
        return self.value


@dataclass(slots=True)
class Raised:
    error: BaseException

    def unwrap(self) -> NoReturn:
        raise self.error


class Running:
    """One call, under way from the moment it is made. Sync code runs in a thread."""

    def __init__(self, call: Callable[[], Any], then: Callable[[Any], Any] = lambda v: v) -> None:
        """`then` is applied to the value, in the thread if there is one."""
        self._in_thread = False
        self.task = asyncio.create_task(self._run(call, then))

    @property
    def over(self) -> asyncio.Future[Any]:
        """Done once none of its code is running. That may be long after `wait` has given up."""
        return self.task

    async def wait(
        self, timeout_s: float, interrupt: asyncio.Future[None] | None = None
    ) -> Returned | Raised | None:
        """None if it was not over in time. A coroutine is then cancelled; a thread runs on."""
        await first_of(self.task, interrupt, timeout_s)
        if self.task.done():
            return self.task.result()
        if not self._in_thread:
            self.task.cancel()
        return None

    async def _run(self, call: Callable[[], Any], then: Callable[[Any], Any]) -> Returned | Raised:
        try:
            if inspect.iscoroutinefunction(call):
                return Returned(then(await call()))
            self._in_thread = True
            work = partial(contextvars.copy_context().run, _guarded, call, then)
            ending = await asyncio.get_running_loop().run_in_executor(_THREADS, work)
            self._in_thread = False
            if isinstance(ending, Returned) and inspect.isawaitable(ending.value):
                return Returned(then(await ending.value))
            return ending
        except BaseException as error:  # `sys.exit()` too, which would kill the event loop
            return Raised(error)


def _guarded(call: Callable[[], Any], then: Callable[[Any], Any]) -> Returned | Raised:
    try:
        value = call()
        return Returned(value if inspect.isawaitable(value) else then(value))
    except BaseException as error:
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
    ending = await Running(partial(hook, *args, **kwargs)).wait(HOOK_TIMEOUT_S)
    return ending or Raised(TimeoutError(f"it took over {HOOK_TIMEOUT_S} s"))
