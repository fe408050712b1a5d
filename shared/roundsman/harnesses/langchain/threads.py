"""Lets sync middleware and nodes wait for a run's calls, without blocking the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from roundsman.harnesses.langchain.session import calls, in_body

T = TypeVar("T")


async def in_own_thread(function: Callable[[], T]) -> T:
    """It may wait for many rounds, so in a shared pool it could starve the tool it waits for."""
    if in_body():
        return await asyncio.to_thread(function)  # so that the worker knows when the call has ended
    pool = ThreadPoolExecutor(1, thread_name_prefix="langchain")
    result = pool.submit(copy_context().run, function)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(result)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` from sync code."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise calls().refuse(
            "An async function called invoke() or stream(), which would block the worker. "
            "Await ainvoke() or astream(), or make the function sync."
        )
    return asyncio.run(work)
