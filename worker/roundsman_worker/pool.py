"""A Celery pool that runs each task as a coroutine on one event loop.

Rounds mostly wait on a network, so one thread can hold thousands of them.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.base import BasePool

from roundsman_worker.service import PULSE_S, Service

# A round may outlive its connection. Its message then cannot be acknowledged, which does no harm.
ACK_LOGGER = logging.Logger("acks", level=logging.CRITICAL + 1)


class AsyncioPool(BasePool):  # type: ignore[misc]
    """Celery's prefetch limit bounds it, because a task is acknowledged only when it is over."""

    signal_safe = False

    @property
    def _service(self) -> Service:
        service: Service = self.app.service
        return service

    def register_with_event_loop(self, hub: Any) -> None:
        # The hub's timers fire only while the consumer is connected and polling.
        self._service.note_consuming()
        hub.call_repeatedly(PULSE_S, self._service.note_consuming)

    def run(self, task: Any, message: Any, acknowledge: Callable[[], None]) -> None:
        async def run_task() -> None:
            try:
                args, kwargs, _ = message.decode()
                await task.run(*args, **kwargs)
            finally:
                acknowledge()

        self._service.submit(run_task)

    def on_stop(self) -> None:
        self._service.drain()


def strategy(task: Any, app: Any, consumer: Any) -> Callable[..., None]:
    """Hands a message straight to the pool. A round has no ETA, result, rate limit or revoke."""

    def handle(message: Any, _body: object, ack: Callable[..., None], *_: object) -> None:
        consumer.pool.run(task, message, partial(ack, ACK_LOGGER, consumer.connection_errors))

    return handle
