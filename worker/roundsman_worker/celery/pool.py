"""A Celery pool that runs each task as a coroutine on one event loop.

Rounds mostly wait on a network, so one thread can hold thousands of them.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from celery.concurrency.base import BasePool
from pydantic_core import from_json

from roundsman.runtime.logs import get_logger
from roundsman_worker.process.service import PULSE_S, Service

# A round may outlive its connection. Its message then cannot be acknowledged, which does no harm.
ACK_LOGGER = logging.Logger("acks", level=logging.CRITICAL + 1)

logger = get_logger(__name__)


class AsyncioPool(BasePool):  # type: ignore[misc]
    """The pool. Celery's prefetch limit bounds it, as a task is acknowledged only when it ends.

    Only the consumer's thread may acknowledge. While there is plenty of room, it is not woken for
    that, and does it when the next message comes.
    """

    signal_safe = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._service: Service = self.app.service
        self._finished: deque[tuple[Any, tuple[type[Exception], ...]]] = deque()
        self._unacknowledged = 0
        self._is_woken = False

    def register_with_event_loop(self, hub: Any) -> None:
        # The hub's timers fire only while the consumer is connected and polling.
        self._hub = hub
        self._pulse()
        hub.call_repeatedly(PULSE_S, self._pulse)

    def run(self, task: Any, message: Any, errors: tuple[type[Exception], ...]) -> None:
        async def run_task() -> None:
            try:
                args, kwargs, _ = from_json(message.body, cache_strings="keys")
                if not self._service.shortage:  # or else the dispatcher sends it again
                    await task.run(*args, **kwargs)
            except Exception:
                logger.exception("round failed")
            finally:
                self._finished.append((message, errors))
                if 2 * self._unacknowledged > self.limit and not self._is_woken:
                    self._is_woken = True
                    self._hub.call_soon(self._acknowledge)

        self._unacknowledged += 1
        self._acknowledge()
        self._service.submit(run_task)

    def on_stop(self) -> None:
        self._service.drain()
        self._acknowledge()

    def _pulse(self) -> None:
        self._service.note_consuming()
        self._acknowledge()

    def _acknowledge(self) -> None:
        self._is_woken = False
        while self._finished:
            message, errors = self._finished.popleft()
            self._unacknowledged -= 1
            message.ack_log_error(ACK_LOGGER, errors)


def strategy(task: Any, app: Any, consumer: Any) -> Callable[..., None]:
    """Pass each message straight to the pool. A round has no ETA, result, rate limit or revoke."""
    return lambda message, *_: consumer.pool.run(task, message, consumer.connection_errors)
