"""A Celery pool that runs each task as a coroutine on one event loop.

Rounds mostly wait on a network, so one thread can hold thousands of them.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from celery.concurrency.base import BasePool
from kombu.serialization import loads

from roundsman_worker.service import PULSE_S, Service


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

    def on_apply(
        self,
        target: object,
        args: tuple[Any, ...],
        kwargs: object,
        *,
        accept_callback: Callable[[int, float], None],
        callback: Callable[[tuple[bool, None, float]], None],
        **options: object,
    ) -> None:
        name, _id, _request, body, content_type, encoding = args
        began = time.monotonic()
        accept_callback(os.getpid(), began)

        async def run_task() -> None:
            try:
                task_args, task_kwargs, _ = loads(
                    body, content_type, encoding, ["application/json"]
                )
                await self.app.tasks[name].run(*task_args, **task_kwargs)
            finally:
                callback((False, None, time.monotonic() - began))

        self._service.submit(run_task)

    def on_stop(self) -> None:
        self._service.drain()
