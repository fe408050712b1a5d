"""A tree spends its root's money and time, and is bounded in depth and width."""

import pytest

from roundsman import Agent, Call, Limits
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import statuses
from tests.support.provider import Answer, Provider, Tokens
from tests.support.provider import Call as Calls
from tests.support.stage import DONE, agent, chore, tasks, working


def test_a_tree_is_paid_for_once_and_the_roots_packet_has_it_all(stage):
    work = chore(cost_usd=0.25)
    leaf = agent("leaf", working(0), work)
    child = agent("child", [tasks(leaf, 2), *working(0)], leaf, work)
    packet = stage.run(agent("root", [tasks(child, 1), *working(0)], child, work))

    assert (packet.spend.usd, packet.remaining.usd) == (1, 4)
    assert stage.tenant().spent_usd == sum(row.usd for row in stage.client.usage()) == 1


def test_when_children_spend_the_last_cent_the_root_ends_once_and_nothing_more_starts(stage):
    work = chore(cost_usd=0.25)
    leaf = agent("leaf", working(*[1] * 9), work)
    child = agent("child", [tasks(leaf, 2), *working(0)], leaf, work)
    root = agent("root", [tasks(child, 2), *working(0)], child, work, max_cost_usd=1.5)
    packet = stage.run(root)

    assert (packet.reason, packet.limit_hit) == ("budget_exhausted", "max_cost_usd")
    assert (packet.spend.usd, len(work.begun), packet.rounds) == (1.5, 6, 1)
    assert [(p.limit_hit, p.rounds) for p in stage.packets(child)] == [("parent_cost_usd", 1)] * 2
    assert stage.client.handoffs() == [packet]
    assert packet.id.endswith("-p1")

    stage.resolve(packet, "resume", limits={"max_cost_usd": 2})
    assert stage.wait(stage.client.run(packet.run_id)).spend.usd == 1.75


def test_a_childs_own_cap_stops_only_that_child(stage):
    child = agent("child", working(0, 0), chore(cost_usd=0.25), max_cost_usd=0.3)
    packet = stage.run(agent("root", [tasks(child, 2)], child))
    assert (packet.reason, packet.spend.usd) == ("end_turn", 0.5)
    assert statuses(packet) == ["failed"] * 2


def test_children_share_what_is_left_of_a_limit_on_input_tokens():
    def script(seen):
        name = "child" if seen.texts("user") == ["Go."] else "work"
        arguments = (
            [{"task": "One."}, {"task": "Two."}] if name == "child" else [{"n": len(seen.history)}]
        )
        return Answer(calls=[Calls(name, each) for each in arguments], usage=Tokens(1000, 1))

    with Provider(script) as provider:
        child = Agent("child", model=provider.model("openai-chat"), tools=[chore()])
        limits = Limits(max_input_tokens=8000, max_rounds=1)
        with TestFleet(Agent("root", model=child.model, tools=[child], limits=limits)) as fleet:
            packet = fleet.run("Go.")
    assert 5000 <= packet.spend.input_tokens == 1000 * len(provider.requests) <= 8000


@pytest.mark.parametrize(("slots", "used_s"), [(3, 11), (1, 31)])
def test_a_parent_is_charged_the_time_that_its_children_took_together(stage, slots, used_s):
    child = agent("child", working(10), chore())
    root = agent("root", [*working(1), tasks(child, 3)], child, chore(), max_seconds=100)
    stage.serve(root, slots=slots)
    assert stage.wait(stage.submit(root)).remaining.seconds == pytest.approx(100 - used_s, abs=0.1)


def test_the_roots_deadline_ends_the_whole_tree(stage):
    leaf = agent("leaf", working(500), chore("read"))
    child = agent("child", [tasks(leaf, 1)], leaf)
    packet = stage.run(
        agent("root", [*working(10), tasks(child, 1)], child, chore(), max_seconds=30)
    )

    assert [p.reason for p in (packet, *stage.packets(child), *stage.packets(leaf))] == [
        "timed_out"
    ] * 3
    assert 30 <= stage.now_s < 31


def test_a_child_that_no_worker_takes_cannot_keep_its_parent_past_its_deadline(stage):
    child = agent("child", [], queue="nobody")
    root = agent("root", [tasks(child, 1)], child, max_seconds=30)
    stage.serve(root, queues=["default"])
    assert stage.wait(stage.submit(root)).reason == "timed_out"
    assert stage.now_s < 31


def test_a_call_past_the_roots_depth_is_refused_and_the_model_is_told(stage):
    leaf = agent("leaf", [])
    child = agent("child", [tasks(leaf, 1)], leaf)
    assert stage.run(agent("root", [tasks(child, 1)], child, max_depth=1)).ok

    (call,) = stage.packets(child)[0].actions
    assert (call.status, stage.packets(leaf)) == ("blocked", [])
    assert "only 1 deep" in call.error


def test_fan_out_is_bounded_over_all_rounds_until_a_message_reopens_the_run(stage):
    child = agent("child", [])
    steps = [tasks(child, 2), tasks(child, 4)[2:], DONE, tasks(child, 1)]
    packet = stage.run(agent("root", steps, child, max_children=3))
    assert statuses(packet) == ["succeeded"] * 3 + ["blocked"]

    stage.send(packet.run_id, "More.")
    assert statuses(stage.wait(stage.client.run(packet.run_id)))[-1] == "succeeded"
    assert len(stage.packets(child)) == 4


def test_one_task_is_not_given_twice_at_once_and_an_empty_one_never(stage):
    child = agent("child", [])
    packet = stage.run(agent("root", [[*tasks(child, 1) * 2, Call("child", task=" ")]], child))
    assert statuses(packet) == ["succeeded", "blocked", "failed"]
    assert len(stage.packets(child)) == 1


@pytest.mark.parametrize("length", [1, 2, 3])
def test_circular_delegation_ends_as_non_progress(length):
    ring = [
        agent(f"a{n}", [Call(f"a{(n + 1) % length}", task="You do it.")]) for n in range(length)
    ]
    for one, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        one.tools.append(following)
    with TestFleet(ring[0], model=ring[0].model) as fleet:
        packet = fleet.run("Go.")
        assert (packet.reason, packet.limit_hit) == ("non_progress", "circular_delegation")
        assert [run.state for run in fleet.client.runs()] == ["non_progress"] * length
        assert fleet.client.handoffs() == [packet]
