"""Publishes packets to a broker: as calls of a Celery task, or on a topic exchange."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kombu
from kombu.exceptions import ChannelError
from kombu.transport import virtual

from roundsman.core.errors import SetupError
from roundsman.core.sinks import CeleryTask, Exchange
from roundsman.runtime.broker import Broker
from roundsman.store.outbox import Delivery
from roundsman_dispatcher.delivery.failures import Undelivered, required_variable

SILENCE_S = 5
NO_ROUTE = 312
_OPTIONS = {
    "confirm_publish": True,
    "socket_timeout": SILENCE_S,
    "read_timeout": SILENCE_S,
    "write_timeout": SILENCE_S,
}
_STORED_JSON = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "delivery_mode": "persistent",
    "timeout": SILENCE_S,
}


class BrokerSender:
    """kombu blocks, so each sink has a thread and a connection of its own."""

    def __init__(self, sink: CeleryTask | Exchange, fleet_broker_url: str) -> None:
        variable = sink.broker_url_env
        self._sink = sink
        try:
            self._broker = Broker.at(required_variable(variable) if variable else fleet_broker_url)
        except SetupError as error:
            raise Undelivered(str(error)) from None
        self._connection = self._unopened()
        self._thread = ThreadPoolExecutor(1, "roundsman-delivery")

    async def deliver(self, delivery: Delivery) -> None:
        await asyncio.wrap_future(self._thread.submit(self._publish, delivery))

    async def close(self) -> None:
        self._thread.submit(self._connection.collect)
        self._thread.shutdown(wait=False)

    def _unopened(self) -> Any:
        return self._broker.connection(**_OPTIONS)

    def _publish(self, delivery: Delivery) -> None:
        try:
            channel = self._connection.default_channel
            if isinstance(self._sink, CeleryTask):
                _call_task(channel, self._sink, delivery)
            else:
                _announce(channel, self._sink, delivery)
        except Exception:
            broken, self._connection = self._connection, self._unopened()
            broken.collect()
            raise


def _call_task(channel: Any, task: CeleryTask, delivery: Delivery) -> None:
    """The queue is not declared here, because only its owner knows its type and arguments."""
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
            raise Undelivered("the queue does not exist yet") from None
        raise


def _announce(channel: Any, sink: Exchange, delivery: Delivery) -> None:
    """A packet waits for the exchange's first consumer, but not for one that wants its reason."""
    if not _has_subscribers(channel, sink.name):
        raise Undelivered("no queue is bound to the exchange yet")
    kombu.Producer(channel).publish(
        delivery.packet_json,
        exchange=sink.name,
        routing_key=json.loads(delivery.packet_json)["reason"],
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
