import json
import os
import socket

import kombu
import pytest

from roundsman import CeleryTask, Exchange, Packet
from tests.support.processes import free_port


@pytest.fixture
def broker(server):
    with kombu.Connection(server.url) as connection:
        yield connection


@pytest.fixture
def name():
    return f"test-{os.urandom(4).hex()}"


def bind(broker, exchange, key):
    queue = kombu.Queue(f"{exchange}-{key}", kombu.Exchange(exchange, "topic"), key)(broker)
    queue.declare()
    return queue


def test_packets_are_routed_by_reason(outbox, broker, name):
    wanted, every, other = (bind(broker, name, key) for key in ("user_cancel", "#", "completed"))
    outbox.subscribe(sink := Exchange(name))
    with outbox.relaying():
        (packet,) = outbox.post()
        outbox.await_empty(sink)
    for message in (wanted.get(no_ack=True), every.get(no_ack=True)):
        assert Packet.model_validate(message.payload) == packet
        assert message.properties["message_id"] == packet.id
    assert other.get() is None


def test_packets_wait_for_the_first_queue_to_be_bound(outbox, broker, name):
    outbox.subscribe(sink := Exchange(name))
    (packet,) = outbox.post()
    with outbox.relaying():
        assert outbox.error_of(sink) == "no queue is bound to the exchange yet"
        queue = bind(broker, name, "#")
        outbox.await_empty(sink)
    assert queue.get(no_ack=True).payload["id"] == packet.id


def test_a_reason_that_no_consumer_wants_does_not_pile_up(outbox, broker, name):
    queue = bind(broker, name, "fatal_error")
    outbox.subscribe(sink := Exchange(name))
    outbox.post()
    with outbox.relaying():
        outbox.await_empty(sink)
    assert queue.get() is None


def test_a_task_reaches_its_own_broker_once_that_is_back(outbox, own_server, monkeypatch):
    monkeypatch.setenv("SHOP_BROKER", own_server.url)
    outbox.subscribe(sink := CeleryTask("shop.note", "shop", broker_url_env="SHOP_BROKER"))
    with outbox.relaying():
        packets = outbox.post()
        outbox.await_empty(sink)
        own_server.kill()
        packets += outbox.post()
        outbox.error_of(sink)
        own_server.start()
        outbox.await_empty(sink)
    with kombu.Connection(own_server.url) as broker:
        calls = [kombu.Queue("shop")(broker).get(no_ack=True).payload for _ in packets]
    assert calls == [[[json.loads(packet.model_dump_json())], {}, {}] for packet in packets]


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("", "SHOP_BROKER is not set on the dispatcher"),
        ("redis://:hunter2@127.0.0.1:{port}", "Connection refused"),
        ("amqp://shop:hunter2@127.0.0.1:{port}", "Connection refused"),
        ("redis://127.0.0.1:hunter2", "The Redis URL is not valid"),
    ],
)
def test_a_broker_that_cannot_be_used_is_told_of_without_its_password(
    outbox, monkeypatch, caplog, url, told
):
    monkeypatch.setenv("SHOP_BROKER", url.format(port=free_port()))
    outbox.subscribe(sink := CeleryTask("shop.note", broker_url_env="SHOP_BROKER"))
    outbox.post()
    with outbox.relaying():
        assert outbox.error_of(sink).startswith(told)
    assert "hunter2" not in str([vars(record) for record in caplog.records])


def test_a_silent_broker_holds_up_no_other_sink(outbox, server, name, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("SHOP_BROKER", f"redis://127.0.0.1:{silent.getsockname()[1]}")
        stuck = CeleryTask("shop.note", name, broker_url_env="SHOP_BROKER")
        outbox.subscribe(stuck, sound := CeleryTask("shop.note", name))
        outbox.post(50)
        with outbox.relaying():
            outbox.await_empty(sound)
            assert (server.redis.llen(name), outbox.health(stuck).waiting) == (50, 50)
