"""Enters an agent's `around_tool` for one call, in the thread or the task that runs the call."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
)
from typing import Any

from roundsman.authoring.tools import ToolError, TransientError
from roundsman_worker.tools.outcomes import Raised, Returned


class NotEntered(Exception):
    """`around_tool` raised the cause of this, so the tool was never called."""


class Around:
    """The context manager sees what the call raises. It cannot turn that into a success."""

    def __init__(self, make_manager: Callable[[], Any]) -> None:
        self._make_manager = make_manager
        self._async_manager: Any = None

    def in_thread(self, work: Callable[[], Returned | Raised]) -> Returned | Raised | None:
        """Return None, with the work not done, if the manager can only be entered in a task."""
        try:
            with ExitStack() as stack:
                with _entering():
                    manager = self._make_manager()
                    if _is_async(manager) and not isinstance(manager, AbstractContextManager):
                        self._async_manager = manager
                        return None
                    stack.enter_context(manager)
                (result := work()).unwrap()
        except BaseException as error:  # a future cannot carry every kind
            return Raised(error)
        return result

    async def in_task(self, work: Callable[[], Awaitable[Returned | Raised]]) -> Returned | Raised:
        manager, self._async_manager = self._async_manager, None
        async with AsyncExitStack() as stack:
            with _entering():
                manager = self._make_manager() if manager is None else manager
                if _is_async(manager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            result: Returned | Raised
            try:
                result = await work()
            except BaseException as error:
                result = Raised(error)
            result.unwrap()
        return result


def _is_async(manager: object) -> bool:
    return isinstance(manager, AbstractAsyncContextManager)


@contextmanager
def _entering() -> Iterator[None]:
    try:
        yield
    except (ToolError, TransientError):
        raise
    except Exception as error:
        raise NotEntered from error
