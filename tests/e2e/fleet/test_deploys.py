"""Runs that begin under one release and go on under another."""

import signal
from types import SimpleNamespace

import pytest

from roundsman.core.values import FORMAT
from tests.support.processes import Fleet, until
from tests.support.provider import Answer, Call, Provider
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("deploys")


def pay_then_answer(seen):
    return Answer("Paid.") if seen.texts("result") else Answer(calls=[Call("pay", {"after": "go"})])


@pytest.fixture(scope="module")
def deploy(server, tmp_path_factory):
    """One run is in a call and one awaits approval, while a new release replaces the old."""
    folder = tmp_path_factory.mktemp("fleet")
    with Provider(pay_then_answer) as provider, Fleet(server, folder) as fleet:
        world = World(folder)
        fleet.env |= {"PROVIDER_URL": provider.url, "CHAT_ONLY": "1"}
        (old,) = fleet.start(BRIEF="Old.", MODEL_NAME="old")
        in_a_call = fleet.client.submit("openai-chat", "begun before")
        review = fleet.submit(["look", {}], ["pay_reviewed", {}]).wait(timeout=30)
        until(lambda: world.seen("effect", in_a_call.id))
        old.signal(signal.SIGTERM)
        release = {"BRIEF": "New.", "MODEL_NAME": "new", "MAX_ROUNDS": "1"}
        fleet.add_worker(WITHOUT_TOOL="pay_reviewed", **release)
        old.await_log("draining")
        world.open("go")
        assert old.popen.wait(30) == 0
        yield SimpleNamespace(
            fleet=fleet, provider=provider, world=world, in_a_call=in_a_call, review=review
        )


def test_a_run_keeps_its_instructions_model_and_limits(deploy):
    def terms(run):
        packet = run.wait(timeout=30)
        asked = [seen for seen in deploy.provider.requests if seen.texts("user") == [packet.prompt]]
        return packet.reason, [(seen.instructions, seen.body["model"]) for seen in asked]

    assert terms(deploy.in_a_call) == ("end_turn", [("Old.", "old")] * 2)
    begun_after = deploy.fleet.client.submit("openai-chat", "begun after")
    assert terms(begun_after) == ("max_rounds", [("New.", "new")])


def test_approving_a_call_whose_tool_is_gone_ends_clearly_and_loses_nothing(deploy):
    client, review = deploy.fleet.client, deploy.review
    client.resolve(review.id, "approve", by="on-call")
    packet = client.run(review.run_id).wait(timeout=30)
    assert (review.reason, packet.reason) == ("review_required", "policy_denied")
    assert "pay_reviewed" in packet.detail
    assert (packet.actions[0], packet.actions[1].status) == (review.actions[0], "denied")
    assert (packet.spend, packet.options) == (review.spend, ["resume", "close"])
    assert len(deploy.world.seen("began", review.run_id)) == 1


def test_a_worker_puts_back_a_run_of_an_agent_it_lacks_or_of_a_newer_format(new_fleet, world):
    fleet, redis = new_fleet, new_fleet.server.redis
    stranger = fleet.spawn("worker", fleet.app, AGENT_NAME="other")
    assert fleet.add_worker().stop() == 0
    stranger.await_log("worker ready")
    stranger.signal(signal.SIGSTOP)
    lacked, newer = fleet.submit(["pay", {}]), fleet.submit(["pay", {}], agent="other")
    redis.hset(fleet.key("run", newer.id), "format", FORMAT + 1)
    stranger.signal(signal.SIGCONT)
    fleet.start(workers=0)

    def was_put_back(run):
        return redis.hget(fleet.key("run", run.id), "place") == b"waiting"

    for run in (lacked, newer):
        until(lambda run=run: was_put_back(run), "the run to be put back")
        assert (run.info().state, run.info().version) == ("ready", 1)
    assert world.seen("asked") == []

    redis.hset(fleet.key("run", newer.id), "format", FORMAT)
    assert newer.wait(timeout=60).reason == "end_turn"
    stranger.signal(signal.SIGTERM)
    fleet.add_worker()
    assert lacked.wait(timeout=60).reason == "end_turn"
    assert fleet.metric("roundsman_takeovers_total") == 0


def test_while_two_releases_run_no_call_is_denied_for_a_tool_that_one_has(new_fleet, world):
    fleet = new_fleet
    fleet.start(WITHOUT_TOOL="pay_reviewed")
    fleet.add_worker()
    reviews = [fleet.submit(["look", {}], ["pay_reviewed", {}]) for _ in range(20)]
    for run in reviews:
        review = run.wait(timeout=30)
        assert review.reason == "review_required"
        fleet.client.resolve(review.id, "approve", by="on-call")
    assert {run.wait(timeout=30).reason for run in reviews} == {"end_turn"}
    assert len(world.seen("effect")) == 40
