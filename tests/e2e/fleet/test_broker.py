"""A broker that doubles, delays, drops or floods the dispatcher's messages."""

import base64
import json

import pytest
import redis

from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from tests.support.processes import Fleet, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("broker")

SLOTS = 3


class Relay:
    """Carries messages from the database that the dispatcher sends to, to the worker's."""

    def __init__(self, fleet):
        self.url = fleet.server.url.removesuffix("0") + "1"
        self._source, self._target = redis.Redis.from_url(self.url), fleet.server.redis
        self._queue = f"{fleet.prefix}.rounds.default"

    def take(self, *runs):
        """The next message for one of these runs."""
        while True:
            message = until(lambda: self._source.rpop(self._queue), "a message")
            (run_id, _), *_ = json.loads(base64.b64decode(json.loads(message)["body"]))
            if run_id in [run.id for run in runs]:
                return message

    def deliver(self, *messages):
        self._target.lpush(self._queue, *messages)

    def backlog(self):
        return self._target.llen(self._queue)


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory):
    with Fleet(server, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.relay = Relay(fleet)
        dispatcher = fleet.spawn("dispatcher", "--port", "0", ROUNDSMAN_BROKER_URL=fleet.relay.url)
        as_if_another = fleet.server.url.removesuffix("/0")  # or scripts would send the messages
        fleet.add_worker("--concurrency", str(SLOTS), ROUNDSMAN_BROKER_URL=as_if_another)
        fleet.port = dispatcher.await_log("dispatcher ready")["port"]
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


def outcome(fleet, world, run):
    packet = run.wait(timeout=30)
    asked = [ask["round"] for ask in world.seen("asked", run.id)]
    endings = fleet.history(run.id, "ended")
    return packet.reason, asked, len(world.seen("effect", run.id)), len(endings)


def test_a_doubled_message_plays_its_round_once(fleet, world):
    run = fleet.submit(["pay", {"after": "doubled"}])
    message = fleet.relay.take(run)
    fleet.relay.deliver(*[message] * 5)
    until(lambda: world.seen("effect", run.id))
    fleet.relay.deliver(*[message] * 5)
    until(lambda: fleet.relay.backlog() == 0)
    world.open("doubled")
    reason, _, effects, endings = outcome(fleet, world, run)  # a script is free, so copies may ask
    assert (reason, len(fleet.history(run.id, "replied")), effects, endings) == (
        "end_turn",
        2,
        1,
        1,
    )


def test_junk_in_the_queue_costs_neither_the_worker_nor_the_messages_behind_it(fleet, world):
    run = fleet.submit(["pay", {}])
    fleet.relay.deliver(b"junk", b"\xff", b"{}", b"[]", b"7", fleet.relay.take(run))
    assert outcome(fleet, world, run) == ("end_turn", [1, 2], 1, 1)


def test_a_dropped_message_is_sent_again_and_does_no_harm_if_it_turns_up_late(fleet, world):
    run = fleet.submit(["pay", {}])
    dropped = fleet.relay.take(run)
    fleet.relay.deliver(fleet.relay.take(run))
    assert outcome(fleet, world, run) == ("end_turn", [1, 2], 1, 1)

    version, behind_it = run.info().version, fleet.submit()
    fleet.relay.deliver(dropped, fleet.relay.take(behind_it))
    assert behind_it.wait(timeout=30).ok
    assert (outcome(fleet, world, run), run.info().version) == (("end_turn", [1, 2], 1, 1), version)


def test_a_worker_takes_no_more_than_its_concurrency_however_long_the_queue(fleet, world):
    # The slots of a worker that has just died make the dispatcher admit too many.
    store = Store.open(Settings(redis_url=fleet.server.url, prefix=fleet.prefix), blocking=True)
    offer = {"lease_ms": 60_000, "queues": ["default"], "agents": ["doer"], "slots": 20}
    run_blocking(store.fleet.heartbeat("dead", leases={}, **offer))
    runs, messages = [], []
    for _ in range(12):
        runs.append(fleet.submit(["join_crowd", {"before": "flood"}]))
        messages.append(fleet.relay.take(runs[-1]))
    fleet.relay.deliver(*messages)
    until(lambda: fleet.metric("roundsman_slots_busy") >= SLOTS)
    until(lambda: sum(len(world.seen("began", run.id)) for run in runs) >= SLOTS)
    assert fleet.relay.backlog() > 0

    world.open("flood")
    assert max(run.wait(timeout=30).actions[0].result for run in runs) == SLOTS
