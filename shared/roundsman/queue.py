"""The task's message, and its way to the broker.

A message says only "look at this run, at this version". The store is the truth, so one that is
lost, late or doubled does no harm.
"""

import threading
import uuid
from queue import SimpleQueue
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from kombu import Connection, Producer

from roundsman.logs import get_logger
from roundsman.settings import Settings
from roundsman.store.replies import RoundMessage

TASK_NAME = "roundsman.round"
MAX_BATCH = 500
TRANSPORT_OPTIONS = {
    "ack_emulation": False,  # nothing rests on redelivery
    "priority_steps": [0],  # the dispatcher orders runs before they reach the broker
    "socket_timeout": 5,
    "socket_connect_timeout": 5,
}

logger = get_logger(__name__)


def broker_queue(settings: Settings, queue: str) -> str:
    return f"{settings.prefix}.rounds.{queue}"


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
        self._connection = self._connect()
        self._thread = threading.Thread(target=self._pump, name="roundsman-sender", daemon=True)
        self._thread.start()

    def send(self, message: RoundMessage) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)
        self._thread.join(timeout=5)

    def _connect(self) -> Any:
        options = {**TRANSPORT_OPTIONS, "max_retries": 0}
        return Connection(broker_url(self._settings), transport_options=options)

    def _pump(self) -> None:
        while True:
            batch = [self._outbox.get()]
            while len(batch) < MAX_BATCH and not self._outbox.empty():
                batch.append(self._outbox.get())
            try:
                self._publish([message for message in batch if message])
            except Exception as error:
                # The dispatcher sends again whatever no worker picks up.
                logger.warning("messages not sent", count=len(batch), error=type(error).__name__)
                self._connection.collect()
                self._connection = self._connect()
            if None in batch:
                self._connection.release()
                return

    def _publish(self, messages: list[RoundMessage]) -> None:
        if not messages:
            return
        producer = Producer(self._connection.default_channel, auto_declare=False)
        with producer.batch():
            for message in messages:
                producer.publish(
                    [[message.run_id, message.version], {}, {}],
                    routing_key=broker_queue(self._settings, message.queue),
                    headers={"lang": "py", "task": TASK_NAME, "id": uuid.uuid4().hex},
                    serializer="json",
                )
