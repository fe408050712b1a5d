"""Senders, which deliver one packet to a webhook, a Celery task or a topic exchange."""

import asyncio
import json
import os
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import httpx2
import kombu
import standardwebhooks
from kombu.exceptions import ChannelError
from kombu.transport import virtual

from roundsman.core.errors import SetupError
from roundsman.core.sinks import CeleryTask, Exchange, Webhook
from roundsman.runtime.broker import Broker
from roundsman.store.outbox import Delivery

# The library skips what is not base64, and would sign with whatever is left.
_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?")


TIMEOUT_S = 5
NO_ROUTE = 312
_OPTIONS = {
    "confirm_publish": True,
    "socket_timeout": TIMEOUT_S,
    "read_timeout": TIMEOUT_S,
    "write_timeout": TIMEOUT_S,
}
_STORED_JSON = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "delivery_mode": "persistent",
    "timeout": TIMEOUT_S,
}


class DeliveryFailed(Exception):
    """A failed delivery, with a message that holds no secret."""


def safe_message(error: BaseException) -> str:
    """An error as text that is safe to store.

    A library's message may quote a password, so only its type is given.
    """
    if isinstance(error, DeliveryFailed):
        return str(error)
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        root, cause = cause, cause.__cause__ or cause.__context__
    return ": ".join(dict.fromkeys([type(error).__name__, type(root).__name__]))


def required_variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise DeliveryFailed(f"{name} is not set on the dispatcher")


class WebhookSender:
    """Posts packets, signed as Standard Webhooks."""

    def __init__(self, sink: Webhook) -> None:
        self._sink = sink
        # The relay's deadline covers the whole request.
        self._http = httpx2.AsyncClient(timeout=None, follow_redirects=False)

    async def deliver(self, delivery: Delivery) -> None:
        body, now = delivery.packet_json.encode(), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "roundsman",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer().sign(delivery.id, now, delivery.packet_json),
        }
        # Streamed, so that the reply's body is never read.
        async with self._http.stream(
            "POST", self._sink.url, content=body, headers=headers
        ) as reply:
            if not reply.is_success:
                raise DeliveryFailed(f"HTTP {reply.status_code}")

    async def close(self) -> None:
        await self._http.aclose()

    def _signer(self) -> standardwebhooks.Webhook:
        secret = required_variable(self._sink.secret_env)
        if not _SECRET.fullmatch(secret):
            raise DeliveryFailed(f"{self._sink.secret_env} must be whsec_ and then base64")
        return standardwebhooks.Webhook(secret)


class BrokerSender:
    """Publishes packets to a broker. kombu blocks, so each has its own thread and connection."""

    def __init__(self, sink: CeleryTask | Exchange, fleet_broker_url: str) -> None:
        variable = sink.broker_url_env
        self._sink = sink
        try:
            self._broker = Broker.at(required_variable(variable) if variable else fleet_broker_url)
        except SetupError as error:
            raise DeliveryFailed(str(error)) from None
        self._connection = self._new_connection()
        self._thread = ThreadPoolExecutor(1, "roundsman-delivery")

    async def deliver(self, delivery: Delivery) -> None:
        await asyncio.wrap_future(self._thread.submit(self._publish, delivery))

    async def close(self) -> None:
        self._thread.submit(self._connection.collect)
        self._thread.shutdown(wait=False)

    def _new_connection(self) -> Any:
        return self._broker.connection(**_OPTIONS)

    def _publish(self, delivery: Delivery) -> None:
        try:
            channel = self._connection.default_channel
            if isinstance(self._sink, CeleryTask):
                _call_task(channel, self._sink, delivery)
            else:
                _publish_to_exchange(channel, self._sink, delivery)
        except Exception:
            broken, self._connection = self._connection, self._new_connection()
            broken.collect()
            raise


def _call_task(channel: Any, task: CeleryTask, delivery: Delivery) -> None:
    """Publish a Celery task. The queue is not declared, since only its owner knows its type."""
    task_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{task.id}/{delivery.id}"))
    try:
        kombu.Producer(channel).publish(
            f"[[{delivery.packet_json}], {{}}, {{}}]",
            routing_key=task.queue,
            mandatory=True,  # AMQP confirms a message for a missing queue, and drops it
            headers={
                "lang": "py",
                "task": task.name,
                "id": task_id,
                "argsrepr": f"({delivery.id},)",
            },
            correlation_id=task_id,
            **_STORED_JSON,
        )
    except ChannelError as error:
        if error.reply_code == NO_ROUTE:
            raise DeliveryFailed("the queue does not exist yet") from None
        raise


def _publish_to_exchange(channel: Any, sink: Exchange, delivery: Delivery) -> None:
    """Publish a packet with its reason as the routing key, or a wait's notice as `waiting`.

    It fails until some queue is bound, whatever that queue's key.
    """
    if not _has_subscribers(channel, sink.name):
        raise DeliveryFailed("no queue is bound to the exchange yet")
    kombu.Producer(channel).publish(
        delivery.packet_json,
        exchange=sink.name,
        routing_key=json.loads(delivery.packet_json).get("reason", "waiting"),
        message_id=delivery.id,
        **_STORED_JSON,
    )


def _has_subscribers(channel: Any, exchange: str) -> bool:
    if isinstance(channel, virtual.Channel):
        channel.exchange_declare(exchange, "topic", durable=True)  # known to this process only
        return bool(channel.get_table(exchange))
    # AMQP cannot list bindings. But consumers declare the exchange as they bind, and we never do.
    try:
        channel.exchange_declare(exchange, "topic", passive=True)
    except ChannelError:
        return False
    return True
