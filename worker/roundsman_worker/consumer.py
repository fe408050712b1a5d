"""Celery's consumer, quicker to reconnect."""

from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from roundsman.logs import get_logger
from roundsman_worker.transport import take_many

RECONNECT_S = 0.5

logger = get_logger(__name__)


class PromptConsumer(Consumer):  # type: ignore[misc]
    """Celery's own pauses grow to 30 s, which every run would sit out after the broker is back."""

    def connect(self) -> Any:
        connection = super().connect()
        take_many(connection, self.app.service.keeps_up)
        return connection

    def on_connection_error_after_connected(self, error: Exception) -> None:
        if self.task_consumer:  # kombu would save to a file the messages that it cannot put back
            self.task_consumer.channel.do_restore = False
        super().on_connection_error_after_connected(error)

    def ensure_connected(self, connection: Any) -> Any:
        self.app.service.note_disconnected()
        told = False

        def tell_once(error: Exception, _pause_s: float) -> None:
            nonlocal told
            if not told:
                logger.error(
                    "cannot reach the broker", broker=connection.as_uri(), error=str(error)
                )
            told = True

        connection.ensure_connection(
            tell_once,
            interval_start=RECONNECT_S,
            interval_step=0,
            interval_max=RECONNECT_S,
            callback=maybe_shutdown,
        )
        self.first_connection_attempt = False
        return connection
