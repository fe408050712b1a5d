"""Approvals, unknown effects and cancels, below the root."""

import pytest

from roundsman import Call, CeleryTask, Packet, tool
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import statuses
from tests.support.stage import agent, chore, tasks, working


def tree_above(leaf, **limits):
    child = agent("child", [tasks(leaf, 1)], leaf)
    return agent("root", [tasks(child, 1)], child, **limits)


def start(stage, root):
    stage.serve(root)
    return stage.submit(root, tenant="acme")


def test_a_grandchilds_approval_reaches_on_call_and_that_wait_costs_the_tree_no_time(stage):
    pay = chore("unsafe", approval=True)
    run = start(stage, tree_above(agent("leaf", working(2), pay), max_seconds=30))
    (review,) = stage.until(lambda: stage.client.handoffs(tenant="acme"))
    stage.pass_time(700)
    assert (review.agent, run.info().state, pay.begun) == ("leaf", "waiting", [])

    stage.resolve(review, "approve")
    packet = stage.wait(run)
    assert (packet.reason, round(packet.remaining.seconds), len(pay.begun)) == ("end_turn", 28, 1)


def test_a_handoff_reaches_each_sink_above_once_and_other_endings_only_their_own(stage):
    def heard():
        for delivery in stage.do(stage.cluster.connect().outbox.take(most=9, hold_ms=10**8)):
            yield delivery.sink.name, Packet.model_validate_json(delivery.packet_json).agent

    backend, audit = CeleryTask("backend"), CeleryTask("audit")
    leaf = agent("leaf", working(0), chore("unsafe", approval=True))
    child = agent("child", [tasks(leaf, 1)], leaf, on_end=[audit])
    run = start(stage, agent("root", [tasks(child, 1)], child, on_end=[backend, audit]))
    (review,) = stage.until(stage.client.handoffs)
    assert review.root_id == run.id != review.parent_id
    assert sorted(heard()) == [("audit", "leaf"), ("backend", "leaf")]

    stage.resolve(review, "close")
    stage.wait(run)
    assert sorted(heard()) == [("audit", "child"), ("audit", "root"), ("backend", "root")]


@pytest.mark.parametrize("how", ["close", "expire"])
def test_a_review_that_nobody_approves_fails_the_call_and_the_parent_goes_on(stage, how):
    pay = chore("unsafe", approval=True)
    child = agent("child", working(0), pay, review_ttl_s=60)
    run = start(stage, agent("root", [tasks(child, 1)], child))
    (review,) = stage.until(stage.client.handoffs)
    if how == "close":
        stage.resolve(review, "close")

    packet = stage.wait(run)
    assert (packet.reason, statuses(packet), pay.begun) == ("end_turn", ["failed"], [])
    assert "did not get it" in packet.actions[0].error


def test_a_childs_unknown_effect_holds_the_tree_until_it_is_settled(stage):
    run = start(stage, tree_above(agent("leaf", working(9), chore("unsafe", timeout_s=1))))
    (doubt,) = stage.until(stage.client.handoffs)
    stage.pass_time(60)
    assert (doubt.reason, run.packet()) == ("effect_unknown", None)

    stage.resolve(doubt, "settle", happened=True)
    assert statuses(stage.wait(run)) == ["succeeded"]


def test_a_test_fleet_returns_a_childs_handoff_and_then_the_roots_ending():
    @tool(effect="unsafe", approval=True)
    def pay():
        return "paid"

    with TestFleet(tree_above(agent("leaf", [Call("pay")], pay))) as fleet:
        review = fleet.run("Go.")
        assert (review.agent, review.reason) == ("leaf", "review_required")
        packet = fleet.resolve(review, "approve")
        assert (packet.agent, packet.reason) == ("root", "end_turn")


@pytest.mark.parametrize(
    ("effect", "status", "ends_at_s"), [("read", "cancelled", 1), ("unsafe", "succeeded", 20)]
)
def test_a_cancel_reaches_a_running_grandchild_and_each_run_ends_once(
    stage, effect, status, ends_at_s
):
    work = chore(effect, cost_usd=0.25)
    leaf = agent("leaf", working(20, 0), work)
    run = start(stage, tree_above(leaf))
    stage.pass_time(1)
    assert stage.cancel(run.id)

    packet = stage.wait(run)
    endings = [event.data["reason"] for event in run.events() if event.type == "done"]
    assert (endings, len(work.begun), packet.spend.usd) == (["user_cancel"] * 3, 1, 0.25)
    assert statuses(stage.packets(leaf)[0]) == [status]
    assert ends_at_s <= stage.now_s < ends_at_s + 1


def test_a_cancel_closes_the_reviews_below_and_ends_children_that_never_began(stage):
    pay = chore("unsafe", approval=True)
    asking, queued = agent("asking", working(0), pay), agent("queued", [], queue="nobody")
    root = agent("root", [tasks(asking, 1) + tasks(queued, 1)], asking, queued)
    stage.serve(root, queues=["default"])
    run = stage.submit(root)
    stage.until(stage.client.handoffs)
    stage.cancel(run.id)

    assert statuses(stage.wait(run)) == ["cancelled"] * 2
    assert (stage.client.handoffs(), pay.begun) == ([], [])


def test_a_cancel_that_lands_just_before_a_child_starts_stops_it_from_starting(stage):
    child = agent("child", [])

    async def cancel_there(side, command=None):
        is_submit = side == "before" and command.name == "runs/submit"
        if is_submit and (parent := command.args["run"]["fields"]["ancestors"]):
            stage.client.run(parent).cancel()

    stage.cluster.faults.hazard = cancel_there
    packet = stage.run(agent("root", [[*tasks(child, 2), *working(0)]], child, work := chore()))
    assert (packet.reason, stage.packets(child), work.begun) == ("user_cancel", [], [])


def test_a_child_that_is_cancelled_by_itself_leaves_its_parent_to_go_on(stage):
    work = chore("read")
    child = agent("child", working(20), work)
    run = start(stage, agent("root", [tasks(child, 2)], child))
    stage.until(lambda: len(work.begun) == 2)
    stage.cancel(work.begun[0].run_id)

    packet = stage.wait(run)
    assert (packet.reason, statuses(packet)) == ("end_turn", ["cancelled", "succeeded"])
