"""Publishes the Celery message for each round.

A message says only "look at this run, at this version". The store is the truth, so one that is
lost, late or doubled does no harm.
"""

import threading
import uuid
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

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
    """A queue as kombu names it. A host's queue expires, because hosts come and go."""
    expires = HOST_QUEUE_EXPIRES_S if queue.startswith(HOST_QUEUE) else None
    prefix = hash_tag(settings.prefix) if is_cluster(broker_url(settings)) else settings.prefix
    return Queue(f"{prefix}.rounds.{queue}", expires=expires, **options)


def broker_url(settings: Settings) -> str:
    return settings.broker_url or settings.store_url


class Sender:
    """Publishes from a thread of its own, in batches, so that no round waits for the broker."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pending: SimpleQueue[RoundMessage | None] = SimpleQueue()
        self._broker = Broker.at(broker_url(settings))
        self._connection = self._broker.connection()
        self._declared: dict[str, str] = {}
        self._thread = threading.Thread(target=self._run, name="roundsman-sender", daemon=True)
        self._thread.start()

    def send(self, message: RoundMessage) -> None:
        self._pending.put(message)

    def close(self) -> None:
        self._pending.put(None)
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while True:
            batch = [self._pending.get()]
            while len(batch) < MAX_BATCH and not self._pending.empty():
                batch.append(self._pending.get())
            if messages := [message for message in batch if message]:
                self._publish_or_log(messages)
            if None in batch:
                self._connection.collect()
                return

    def _publish_or_log(self, messages: list[RoundMessage]) -> None:
        """Publish, and retry once, since a connection may have died while it was idle."""
        for _ in range(2):
            try:
                return self._publish(messages)
            except Exception as error:
                failure = error
                broken, self._connection = self._connection, self._broker.connection()
                self._declared.clear()
                with suppress(Exception):
                    broken.collect()
        # The dispatcher sends again whatever no worker picks up.
        logger.warning("messages not sent", count=len(messages), error=str(failure))
        return None

    def _publish(self, messages: list[RoundMessage]) -> None:
        channel = self._connection.default_channel
        keys = {name: self._declare(name) for name in {message.queue for message in messages}}
        producer = Producer(channel, auto_declare=False)
        with producer.batch():
            for message in messages:
                producer.publish(
                    [[message.run_id, message.version], {}, {}],
                    routing_key=keys[message.queue],
                    headers={"lang": "py", "task": TASK_NAME, "id": uuid.uuid4().hex},
                    serializer="json",
                    delivery_mode="transient",
                )

    def _declare(self, name: str) -> str:
        """Return the queue's routing key."""
        if name in self._declared:
            return self._declared[name]
        queue = broker_queue(self._settings, name)
        if queue.expires or not self._broker.is_redis:
            queue.declare(channel=self._connection.default_channel)
        # AMQP silently drops a message for a missing queue, or on a dead connection.
        if self._broker.is_redis:
            self._declared[name] = queue.name
        return str(queue.name)
