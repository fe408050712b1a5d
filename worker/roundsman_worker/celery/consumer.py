"""Celery's consumer, changed to reconnect quickly and to take messages from Redis in batches."""

from collections.abc import Callable
from queue import Empty
from time import monotonic
from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from kombu.transport import redis
from pydantic_core import from_json

from roundsman.runtime.cluster_transport import ClusterChannel, ClusterTransport
from roundsman.runtime.logs import get_logger

MAX_MESSAGES = 64

RECONNECT_S = 0.5

logger = get_logger(__name__)


class _BatchChannel(redis.Channel):  # type: ignore[misc]
    """A Redis channel that pops many messages with one command."""

    def _brpop_start(self, timeout: float | None = None) -> None:
        if not self.connection.keeps_up():  # leave the messages to other workers
            return
        if queues := self._queue_cycle.consume(len(self.active_queues)):
            self._in_poll, self._brpop_sent_at = self.client.connection, monotonic()
            count = min(MAX_MESSAGES, self.qos.can_consume_max_estimate() or 1)
            lists = (len(queues), *queues, "RIGHT", "COUNT", count)
            self._in_poll.send_command("BLMPOP", timeout or self.brpop_timeout, *lists)

    def _brpop_read(self, **options: Any) -> bool:
        try:
            popped = self.client.connection.read_response()
        except self.connection_errors:
            self.client.connection.disconnect()
            raise
        finally:
            self._in_poll = None
        if not popped:
            raise Empty
        queue = popped[0].decode()
        self._queue_cycle.rotate(queue)
        for message in popped[1]:
            self._deliver_one(message, queue)
        return True

    def _deliver_one(self, message: bytes, queue: str) -> None:
        try:
            self.connection._deliver(from_json(message, cache_strings="keys"), queue)
        except (ValueError, LookupError, TypeError) as error:
            logger.warning("dropped a malformed message", queue=queue, error=type(error).__name__)


class _SentinelBatchChannel(_BatchChannel, redis.SentinelChannel):  # type: ignore[misc]
    pass


class _ClusterBatchChannel(_BatchChannel, ClusterChannel):
    pass


_CHANNELS = {redis.SentinelTransport: _SentinelBatchChannel, ClusterTransport: _ClusterBatchChannel}


def _use_batch_channel(connection: Any, keeps_up: Callable[[], bool]) -> None:
    transport = connection.transport
    if isinstance(transport, redis.Transport):
        transport.keeps_up = keeps_up
        transport.Channel = _CHANNELS.get(type(transport), _BatchChannel)
        connection.channel().close()  # the one that it opened to connect


class RoundConsumer(Consumer):  # type: ignore[misc]
    """A consumer that reconnects at a short, fixed interval. Celery's own grows to 30 s."""

    def connect(self) -> Any:
        connection = super().connect()
        _use_batch_channel(connection, self.app.service.keeps_up)
        return connection

    def on_connection_error_after_connected(self, error: Exception) -> None:
        if self.task_consumer:  # kombu would save to a file the messages that it cannot put back
            self.task_consumer.channel.do_restore = False
        super().on_connection_error_after_connected(error)

    def ensure_connected(self, connection: Any) -> Any:
        self.app.service.note_disconnected()
        logged = False

        def log_once(error: Exception, _pause_s: float) -> None:
            nonlocal logged
            if not logged:
                logger.error(
                    "cannot reach the broker", broker=connection.as_uri(), error=str(error)
                )
            logged = True

        connection.ensure_connection(
            log_once,
            interval_start=RECONNECT_S,
            interval_step=0,
            interval_max=RECONNECT_S,
            callback=maybe_shutdown,
        )
        self.first_connection_attempt = False
        return connection
