"""A cluster of three primaries as store and broker, with TLS and the manual's ACL."""

import re
import signal

import pytest
from redis.crc import key_slot

from roundsman import CeleryTask, Client
from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.messages import Sender
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.durability import DurabilitySettings
from roundsman.store.schedule import RoundMessage
from roundsman.store.store import Store
from roundsman_kit.doctor import examine
from tests.e2e.deploy.failovers import patiently
from tests.e2e.deploy.servers import Cluster
from tests.integration.delivery.conftest import Outbox
from tests.support.processes import Fleet, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, certificates):
    with Cluster(tmp_path_factory.mktemp("cluster"), certificates) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def fleet(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(cluster, folder, "tests.e2e.deploy.cluster_app", lease_s=30) as fleet:
        fleet.start()
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


def problems(url, fleet):
    findings = examine(Settings(redis_url=url, prefix=fleet.prefix))
    return {f.check: f.detail for f in findings if f.status == "problem"}


def assert_in_one_slot_and_denied_nothing(cluster, fleet):
    denied = {entry["object"] for node in cluster.nodes for entry in node.redis.acl_log()}
    assert denied <= {"client|setinfo"}  # redis-py offers its version, and needs no answer
    keys = [key.decode() for node in cluster.nodes for key in node.redis.scan_iter()]
    assert {key[: key.find("}") + 1] for key in keys} == {f"{{{fleet.prefix}}}"}


def test_a_fleet_runs_in_one_slot_and_is_denied_nothing(cluster, fleet):
    run = fleet.submit(["flaky", {}], ["pay_reviewed", {}], tenant="acme")
    packet = run.wait(timeout=30)
    fleet.client.resolve(packet.id, "approve", by="on-call", action_id=packet.actions[-1].id)
    assert run.wait(timeout=30, final=True).ok
    assert_in_one_slot_and_denied_nothing(cluster, fleet)


def test_a_schedule_fires_a_run_that_waits_for_its_signal(cluster, fleet):
    client = fleet.client
    until(lambda: client.schedule("porter:door").last_run_id, "the schedule to fire")
    run = client.run(client.pause_schedule("porter:door").last_run_id)
    until(lambda: run.info().waits, "the run to wait")
    run.signal("parcel", "a box", idempotency_key="van-1")
    assert [action.result for action in run.wait(timeout=30).actions] == ["a box"]
    by_hand = client.fire_schedule("porter:door")
    assert [info.id for info in client.runs(tags={"schedule": "porter:door"})] == [
        by_hand.id,
        run.id,
    ]
    assert_in_one_slot_and_denied_nothing(cluster, fleet)


def test_a_batch_stops_at_its_cap_and_resumes_and_its_runs_are_found(cluster, fleet):
    client, padding = fleet.client, "Too long to be kept whole. " * 30
    jobs = [
        {"prompt": f"{padding * n}Ticket {n}", "tags": {"row": str(n)}, "data": [["look", {}]]}
        for n in range(3)
    ]
    batch = client.submit_batch("doer", jobs, max_cost_usd=0.02)
    assert batch.wait(timeout=30).state == "stopped"
    batch.resume(max_cost_usd=0.03)
    assert batch.wait(timeout=30).by_reason == {"end_turn": 3}
    for job in batch.jobs():
        for filters in ({"tags": {"row": str(job.index)}}, {"text": f"TICKET {job.index}"}):
            assert [info.id for info in client.runs(**filters)] == [job.run_id]
    assert_in_one_slot_and_denied_nothing(cluster, fleet)


def test_the_doctor_is_content(cluster, fleet):
    """After those above, since it tries CONFIG GET, which the ACL denies."""
    until(lambda: not problems(cluster.url, fleet), "the doctor to be content")


def test_the_plain_url_of_any_node_is_answered_with_the_one_to_write(cluster, fleet):
    for node in cluster.nodes:
        told = f"rediss+cluster://USER:PASSWORD@127.0.0.1:{node.tls_port}"
        assert told in problems(node.url, fleet)["store"]
        client = Client(node.url, prefix=fleet.prefix)
        with client, pytest.raises(SetupError, match=re.escape(told)):
            client.submit("doer", "go")


def test_packets_reach_celery_queues_on_every_node(cluster):
    queues = {cluster.primary_of(queue): queue for queue in "abc"}
    for node in queues:
        node.redis.execute_command("ACL SETUSER roundsman ~a ~b ~c")
    outbox = Outbox(cluster)
    outbox.subscribe(*(CeleryTask("note", queue) for queue in queues.values()))
    outbox.post()
    with outbox.client, outbox.relaying():
        until(lambda: [node.redis.llen(queue) for node, queue in queues.items()] == [1, 1, 1])


def test_rounds_are_sent_to_the_node_of_their_queue(cluster):
    prefixes = {cluster.primary_of(f"test-{n}"): f"test-{n}" for n in range(9)}
    for prefix in prefixes.values():
        sender = Sender(Settings(redis_url=cluster.url, prefix=prefix))
        sender.send(RoundMessage(run_id="r", version=1, queue="default"))
        sender.close()
    queues = {node: f"{{{prefix}}}.rounds.default" for node, prefix in prefixes.items()}
    until(lambda: [node.redis.llen(queue) for node, queue in queues.items()] == [1, 1, 1])


def test_while_its_slot_moves_a_fleet_waits_and_no_script_is_cut_in_two(cluster, fleet, world):
    run = fleet.submit(["pay", {"before": "moving"}], ["pay", {"n": 2}])
    until(lambda: world.seen("began", run.id))
    tag = f"{{{fleet.prefix}}}"
    slot, source = key_slot(tag.encode()), cluster.primary_of(tag)
    target = next(node for node in cluster.nodes if node is not source)
    target.ask("SETSLOT", slot, "IMPORTING", source.id)
    source.ask("SETSLOT", slot, "MIGRATING", target.id)

    def move(most):
        keys = source.ask("GETKEYSINSLOT", slot, most)
        source.redis.execute_command(
            "MIGRATE", "127.0.0.1", target.tls_port, "", 0, 9000, "KEYS", *keys
        )

    move(5)
    world.open("moving")
    until(lambda: world.seen("effect", run.id))
    with pytest.raises(StoreUnavailable, match="moving"):
        fleet.submit()
    move(10_000)
    for node in (target, source):
        node.ask("SETSLOT", slot, "NODE", target.id)

    packet = patiently(run.wait, timeout=60)
    assert [(action.result, action.attempts) for action in packet.actions] == [("done", 1)] * 2
    assert (packet.reason, len(world.seen("effect", run.id))) == ("end_turn", 2)


@pytest.mark.parametrize("tier", ["packed", "archived"])
@pytest.mark.long
def test_a_dispatcher_packs_and_archives_a_run_which_a_message_then_reopens(
    cluster, tmp_path, tier
):
    archive = {"archive_url": tmp_path / "archive", "retention_s": 0} if tier == "archived" else {}
    with Fleet(cluster, tmp_path, pack_after_s=0, **archive) as fleet:
        fleet.start()
        run = fleet.submit(["flaky", {}])
        first = run.wait(timeout=30)
        store = Store.open(Settings(redis_url=cluster.url, prefix=fleet.prefix), blocking=True)
        until(
            lambda: getattr(run_blocking(store.runs.header(run.id)), tier), f"the run to be {tier}"
        )
        run_blocking(store.close())
        assert run.wait() == first
        run.send("Again.")
        assert run.wait(timeout=30).id == f"{run.id}-p2"


def test_a_fleet_follows_its_slot_from_a_frozen_primary_to_its_replica(cluster, fleet, world):
    primary = cluster.primary_of(f"{{{fleet.prefix}}}")
    cluster.add_replica(primary)
    run = fleet.submit(["pay", {"before": "frozen"}], ["pay", {"n": 2}])
    until(lambda: world.seen("began", run.id))
    patient = BlockingConnection.to(
        f"{cluster.url}&socket_timeout=9999", DurabilitySettings(fleet.prefix)
    )
    run_blocking(patient.call("PING"))
    primary.signal(signal.SIGSTOP)
    world.open("frozen")
    assert run_blocking(patient.call("PING")) == "PONG"
    run_blocking(patient.close())
    assert patiently(run.wait, timeout=60).reason == "end_turn"
    assert len(world.seen("effect", run.id)) == 2
    assert all(process.alive for process in fleet.processes)
