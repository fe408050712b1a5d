"""RabbitMQ as the fleet's broker, over TLS, and as a receiver of packets."""

import kombu
import pytest

from roundsman import CeleryTask, Exchange
from roundsman.runtime.messages import HOST_QUEUE_EXPIRES_S, Sender
from roundsman.runtime.settings import Settings
from roundsman.store.schedule import RoundMessage
from roundsman_kit.doctor import examine
from tests.e2e.deploy.servers import RabbitMQ
from tests.integration.delivery.conftest import Outbox
from tests.support.processes import Fleet, http_get, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("rabbitmq")

SLOTS = 4


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory, certificates):
    with RabbitMQ(tmp_path_factory.mktemp("rabbit"), certificates) as rabbit:
        yield rabbit.start()


@pytest.fixture(scope="module")
def fleet(server, rabbit, certificates, tmp_path_factory):
    url = f"{rabbit.tls_url}?ssl_ca_certs={certificates.ca}"
    with Fleet(server, tmp_path_factory.mktemp("fleet"), broker_url=url) as fleet:
        (fleet.worker,) = fleet.start("--concurrency", str(SLOTS), "--health-port", "0")
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


def outcomes(world, runs):
    return {(run.wait(timeout=60).reason, len(world.seen("effect", run.id))) for run in runs}


@pytest.mark.long
def test_many_more_rounds_than_slots_are_played_and_acknowledged(fleet, world, server):
    runs = [fleet.submit(*(["pay", {"n": n}] for n in range(3))) for _ in range(10 * SLOTS)]
    assert outcomes(world, runs) == {("end_turn", 3)}
    assert not server.redis.keys(f"{fleet.prefix}.rounds.*")


def test_a_tool_that_outlasts_the_consumer_timeout_runs_once(fleet, world, rabbit):
    def timeouts():
        return rabbit.node.log.count("has timed out waiting for delivery acknowledgement")

    before = timeouts()
    slow = fleet.submit(["pay", {"after": "timeout"}])
    until(lambda: timeouts() > before, "RabbitMQ to close the channel")
    assert outcomes(world, [fleet.submit(["pay", {}])]) == {("end_turn", 1)}
    world.open("timeout")
    assert outcomes(world, [slow]) == {("end_turn", 1)}
    assert fleet.metric("roundsman_takeovers_total") == 0
    assert '"critical"' not in fleet.worker.log


def test_a_message_waits_for_its_first_worker_and_a_hosts_queue_expires(rabbit):
    sender = Sender(Settings(broker_url=rabbit.url, prefix="early"))
    for queue in ("default", "host.gone"):
        sender.send(RoundMessage(run_id="r", version=1, queue=queue))
    sender.close()
    with rabbit.connect() as broker:
        # RabbitMQ refuses a declaration that differs from the queue's own.
        lasting = kombu.Queue("early.rounds.default")(broker)
        passing = kombu.Queue("early.rounds.host.gone", expires=HOST_QUEUE_EXPIRES_S)(broker)
        until(lambda: [q.queue_declare().message_count for q in (lasting, passing)] == [1, 1])


def test_a_deleted_queue_is_declared_again(fleet, world, rabbit):
    with rabbit.connect() as broker:
        broker.default_channel.queue_delete(f"{fleet.prefix}.rounds.default")
    assert outcomes(world, [fleet.submit(["pay", {}])]) == {("end_turn", 1)}


def test_packets_wait_for_their_exchange_and_their_celery_queue(server, rabbit, monkeypatch):
    monkeypatch.setenv("SHOP_BROKER", rabbit.url)
    outbox, there = Outbox(server), {"broker_url_env": "SHOP_BROKER"}
    outbox.subscribe(news := Exchange("news", **there), task := CeleryTask("note", "shop", **there))
    (packet,) = outbox.post()
    with outbox.client, outbox.relaying(), rabbit.connect() as broker:
        assert outbox.error_of(news) == "no queue is bound to the exchange yet"
        assert outbox.error_of(task) == "the queue does not exist yet"
        cancels = kombu.Queue("cancels", kombu.Exchange("news", "topic"), "user_cancel")(broker)
        calls = kombu.Queue("shop")(broker)
        for queue, sink in ((cancels, news), (calls, task)):
            queue.declare()
            outbox.await_empty(sink)
        call = calls.get(no_ack=True)
        assert (call.headers["task"], call.payload[0][0]["id"]) == ("note", packet.id)
        assert cancels.get(no_ack=True).payload["id"] == packet.id


def test_a_certificate_is_checked_for_its_issuer_and_its_name(server, rabbit, certificates):
    def finding(url):
        findings = examine(Settings(redis_url=server.url, broker_url=url))
        return next(each for each in findings if each.check == "broker")

    trusting = f"{rabbit.tls_url}?ssl_ca_certs={certificates.ca}"
    assert finding(trusting).status == "ok"
    assert "CERTIFICATE_VERIFY_FAILED" in finding(rabbit.tls_url).detail
    assert "Hostname mismatch" in finding(trusting.replace("127.0.0.1", "localhost")).detail


def test_a_killed_broker_is_ridden_out(fleet, world, rabbit):
    port = fleet.worker.await_log("health probe ready")["port"]
    runs = [fleet.submit(["pay", {"after": "killed"}], ["pay", {"n": 1}]) for _ in range(2)]
    until(lambda: all(world.seen("effect", run.id) for run in runs))
    rabbit.node.kill()
    world.open("killed")
    runs += [fleet.submit(["pay", {}], ["pay", {"n": 1}]) for _ in range(2 * SLOTS)]
    until(lambda: http_get(port, "/healthz")[0] == 503, "the probe to fail")

    rabbit.node.start()
    rabbit.await_node()
    assert outcomes(world, runs) == {("end_turn", 2)}
    assert fleet.worker.stop() == 0
