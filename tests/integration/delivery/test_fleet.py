"""Delivery by real dispatchers."""

import json

import pytest

from tests.integration.delivery.receiver import PRIVATE_PATH, SECRET, Receiver
from tests.support.processes import Fleet, http_get, until

pytestmark = pytest.mark.xdist_group("delivery")


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory, receiver):
    with Fleet(
        server, tmp_path_factory.mktemp("fleet"), app="tests.integration.delivery.app"
    ) as fleet:
        fleet.env |= {"HOOK_URL": receiver.url, "HOOK_SECRET": SECRET}
        fleet.dispatchers = [fleet.spawn("dispatcher", "--port", "0") for _ in range(2)]
        fleet.add_worker()
        yield fleet


@pytest.fixture(autouse=True)
def afresh(fleet, receiver):
    ports(fleet)
    receiver.posts.clear()
    receiver.answer = lambda request: 204


def ports(fleet):
    return [each.await_log("dispatcher ready")["port"] for each in fleet.dispatchers if each.alive]


def delivered(fleet, receiver):
    """By id, once the outbox is empty."""
    until(lambda: not fleet.server.redis.zcard(fleet.key("outbox", receiver.sink.id)))
    return {post.id: post.packet for post in receiver.posts}


def test_two_dispatchers_deliver_each_packet_once(fleet, receiver):
    before = fleet.metric("roundsman_deliveries_total", *ports(fleet), outcome="ok")
    runs = [fleet.submit(agent="talker") for _ in range(60)]
    ids = sorted(run.wait(timeout=30).id for run in runs)
    assert sorted(delivered(fleet, receiver)) == sorted(receiver.ids()) == ids
    assert fleet.metric("roundsman_deliveries_total", *ports(fleet), outcome="ok") == before + 60


@pytest.mark.parametrize(("agent", "resolution"), [("payer", "close"), ("hasty", "expire")])
def test_a_handoff_that_closes_is_told_of_again(fleet, receiver, agent, resolution):
    run = fleet.submit(agent=agent)
    packet = run.wait(timeout=30)
    if resolution == "close":
        fleet.client.resolve(packet.id, "close", by="on-call")
    run.wait(timeout=30, final=True)
    told = {id: (p["final"], p["resolution"]) for id, p in delivered(fleet, receiver).items()}
    assert told == {packet.id: (False, None), f"{packet.id}-closed": (True, resolution)}


def test_a_run_that_goes_on_is_told_of_by_its_next_packet(fleet, receiver):
    run = fleet.submit(agent="payer")
    review = run.wait(timeout=30)
    fleet.client.resolve(review.id, "approve", by="on-call")
    last = run.wait(timeout=30, final=True)
    told = {id: packet["reason"] for id, packet in delivered(fleet, receiver).items()}
    assert told == {review.id: "review_required", last.id: "end_turn"}


def test_a_dead_receiver_delays_no_run_and_shows_in_metrics(fleet, receiver):
    receiver.answer = lambda request: 503
    assert all(fleet.submit(agent="talker").wait(timeout=30).ok for _ in range(3))
    until(lambda: fleet.metric("roundsman_sink_failing", *ports(fleet)) == 1)
    assert fleet.metric("roundsman_outbox_waiting", *ports(fleet), sink=receiver.sink.label) == 3
    shown = [http_get(port, "/metrics")[1] for port in ports(fleet)]
    shown += [dispatcher.log for dispatcher in fleet.dispatchers]
    assert not any(private in text for text in shown for private in (PRIVATE_PATH, SECRET))
    receiver.answer = lambda request: 204
    assert len(delivered(fleet, receiver)) == 3


def test_the_outbox_command_shows_a_backlog_and_discards_it(fleet, receiver):
    receiver.answer = lambda request: 410
    fleet.submit(agent="talker").wait(timeout=30)
    until(lambda: fleet.metric("roundsman_sink_failing", *ports(fleet)))
    for options, health in [([], (1, "HTTP 410")), (["--discard", receiver.sink.label], (0, None))]:
        code, output = fleet.command("outbox", "--json", *options)
        (sink,) = json.loads(output)
        assert (code, sink["waiting"], sink["error"]) == (0, *health)


def test_a_packet_outlives_dispatchers_killed_in_mid_delivery(fleet, receiver):
    receiver.answer = receiver.hang
    packet = fleet.submit(agent="talker").wait(timeout=30)
    until(lambda: receiver.posts)
    for dispatcher in fleet.dispatchers:
        dispatcher.kill()
    receiver.answer = lambda request: 204
    # Spares the test the wait for the dead dispatcher's hold to run out.
    fleet.server.redis.zadd(fleet.key("outbox", receiver.sink.id), {packet.id: 0}, xx=True)
    fleet.dispatchers[0].start()
    delivered(fleet, receiver)
    assert receiver.ids() == [packet.id, packet.id]
