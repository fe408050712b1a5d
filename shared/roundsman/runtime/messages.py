"""The task's message, and its way to the broker.

A message says only "look at this run, at this version". The store is the truth, so one that is
lost, late or doubled does no harm.
"""

import threading
import uuid
from contextlib import suppress
from queue import SimpleQueue
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from kombu import Producer, Queue

from roundsman.core.manifest import HOST_QUEUE
from roundsman.runtime.broker import Broker
from roundsman.runtime.logs import get_logger
from roundsman.runtime.settings import Settings
from roundsman.store.redis.endpoint import hash_tag, is_cluster
from roundsman.store.schedule import RoundMessage

TASK_NAME = "roundsman.round"
MAX_BATCH = 500
HOST_QUEUE_EXPIRES_S = 600

logger = get_logger(__name__)


def broker_queue(settings: Settings, queue: str, **options: Any) -> Any:
    """Hosts come and go, so the broker drops the queue of one that has long had no worker."""
    expires = HOST_QUEUE_EXPIRES_S if queue.startswith(HOST_QUEUE) else None
    prefix = hash_tag(settings.prefix) if is_cluster(broker_url(settings)) else settings.prefix
    return Queue(f"{prefix}.rounds.{queue}", expires=expires, **options)


def broker_url(settings: Settings) -> str:
    url = settings.broker_url or settings.store_url
    parts = urlsplit(url)
    if parts.scheme != "unix":
        return url
    # kombu spells a socket's URL differently from redis-py.
    database = parse_qs(parts.query).get("db", ["0"])[0]
    return f"redis+socket://{parts.netloc}{unquote(parts.path)}?virtual_host={database}"


class Sender:
    """Publishes from a thread of its own, in batches, so that no round waits for the broker."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._outbox: SimpleQueue[RoundMessage | None] = SimpleQueue()
        self._broker = Broker.at(broker_url(settings))
        self._connection = self._broker.connection()
        self._thread = threading.Thread(target=self._pump, name="roundsman-sender", daemon=True)
        self._thread.start()

    def send(self, message: RoundMessage) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)
        self._thread.join(timeout=5)

    def _pump(self) -> None:
        while True:
            batch = [self._outbox.get()]
            while len(batch) < MAX_BATCH and not self._outbox.empty():
                batch.append(self._outbox.get())
            if messages := [message for message in batch if message]:
                self._deliver(messages)
            if None in batch:
                self._connection.collect()
                return

    def _deliver(self, messages: list[RoundMessage]) -> None:
        """Twice, since a connection may have died while it was idle."""
        for _ in range(2):
            try:
                return self._publish(messages)
            except Exception as error:
                failure = error
                broken, self._connection = self._connection, self._broker.connection()
                with suppress(Exception):
                    broken.collect()
        # The dispatcher sends again whatever no worker picks up.
        logger.warning("messages not sent", count=len(messages), error=str(failure))
        return None

    def _publish(self, messages: list[RoundMessage]) -> None:
        channel = self._connection.default_channel
        names = {message.queue for message in messages}
        queues = {name: broker_queue(self._settings, name) for name in names}
        for queue in queues.values():
            # AMQP drops a message for a missing queue, or on a dead connection, without a word.
            if queue.expires or not self._broker.is_redis:
                queue.declare(channel=channel)
        producer = Producer(channel, auto_declare=False)
        with producer.batch():
            for message in messages:
                producer.publish(
                    [[message.run_id, message.version], {}, {}],
                    routing_key=queues[message.queue].name,
                    headers={"lang": "py", "task": TASK_NAME, "id": uuid.uuid4().hex},
                    serializer="json",
                    delivery_mode="transient",
                )
