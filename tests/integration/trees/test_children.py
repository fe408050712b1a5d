"""Starting children, waiting for them, and what their parent is told."""

import pytest
from pydantic import BaseModel

from roundsman import Agent, Call, Progress, Rejected, Say, SetupError, ToolContext, tool
from roundsman.runtime.settings import Settings
from roundsman_kit.testing import TestFleet
from roundsman_worker.agents import AgentRegistry
from tests.integration.agents.helpers import statuses
from tests.simulation.timeline import here
from tests.support.provider import Answer, Provider
from tests.support.provider import Call as Calls
from tests.support.stage import DONE, agent, chore, tasks, working


def test_a_model_sees_a_tool_that_takes_a_task_and_the_child_sees_only_that():
    script = [Answer(calls=[Calls("scout", {"task": "Find it."})]), Answer("Here."), Answer("Ok.")]
    with Provider(script) as provider:
        model = provider.model("openai-chat")
        scout = Agent("scout", model=model, instructions="Look hard.", description="Finds things.")
        with TestFleet(Agent("lead", model=model, tools=[scout])) as fleet:
            packet = fleet.run("A private brief.")
    first, below, last = provider.requests

    (offered,) = (each["function"] for each in first.body["tools"])
    assert (offered["name"], offered["parameters"]["required"]) == ("scout", ["task"])
    assert "Finds things." in offered["description"]
    assert (below.instructions, below.texts("user")) == ("Look hard.", ["Find it."])
    assert (last.texts("result"), packet.output) == (["Here."], "Ok.")


def test_a_child_is_a_run_with_its_parents_tenant_and_data(stage):
    work = chore()
    child = agent("child", working(0), work)
    packet = stage.run(agent("root", [tasks(child, 1)], child), tenant="acme", data={"user": 7})

    (below,) = stage.packets(child)
    assert (below.parent_id, below.prompt, below.ok) == (packet.run_id, "Task 0.", True)
    assert [(c.run_id, c.tenant, c.data) for c in work.begun] == [
        (below.run_id, "acme", {"user": 7})
    ]


def test_the_result_is_the_typed_answer_or_else_the_evidence(stage):
    class Count(BaseModel):
        apples: int

    def found(run):
        return Progress(covered={"pears": 2}, missing=[])

    typed = agent("typed", [Say('{"apples": 3}')], output=Count)
    judged = agent("judged", working(0), chore(), done_when=found)
    packet = stage.run(agent("root", [tasks(typed, 1) + tasks(judged, 1)], typed, judged))
    assert [action.result for action in packet.actions] == [{"apples": 3}, {"pears": 2}]


def test_children_run_side_by_side_and_other_calls_keep_their_place(stage):
    work = chore()
    child = agent("child", working(10), work)
    stage.run(
        agent("root", [[Call("work", seconds=1), *tasks(child, 3), Call("work")]], child, work)
    )
    assert [round(at_s) for at_s in work.times] == [0, 1, 1, 1, 11]


def test_a_waiting_parent_holds_no_slot_so_one_is_enough_for_a_tree(stage):
    work = chore()
    leaf = agent("leaf", working(5), work)
    middle = agent("middle", [tasks(leaf, 2)], leaf)
    root = agent("root", [tasks(middle, 2)], middle)
    stage.serve(root, slots=1)
    stage.cap(max_running=1, max_queued=1)
    run = stage.submit(root)

    stage.until(lambda: work.begun)
    assert (run.info().state, stage.tenant().running) == ("waiting", 1)
    assert statuses(stage.wait(run)) == ["succeeded"] * 2
    assert len(work.begun) == 4


@pytest.mark.parametrize("after_submits", [1, 2, 3])
def test_each_child_starts_once_when_the_parents_worker_dies_among_them(stage, after_submits):
    work, submits = chore("unsafe"), []
    child = agent("child", working(0), work)

    async def die_there(side, command=None):
        if side == "after" and command.name == "runs/submit" and here().role == "worker":
            submits.append(command)
            if len(submits) == after_submits:
                await here().crash()

    stage.cluster.faults.hazard = die_there
    packet = stage.run(agent("root", [tasks(child, 3)], child))

    assert statuses(packet) == ["succeeded"] * 3
    assert [below.prompt for below in stage.packets(child)] == ["Task 0.", "Task 1.", "Task 2."]
    assert len(work.begun) == 3
    assert "takeover" in [row.kind for row in stage.client.run(packet.run_id).trace()]


def test_a_childs_failure_is_told_to_its_parent_with_its_writes_and_pages_nobody(stage):
    leaf = agent("leaf", working(0, 0), chore(), max_rounds=1)
    child = agent("child", [Call("work", n=7), tasks(leaf, 1)], chore(), leaf, max_rounds=2)
    packet = stage.run(agent("root", [tasks(child, 1)], child))

    (call,) = packet.actions
    assert (packet.reason, call.status, stage.client.handoffs()) == ("end_turn", "failed", [])
    assert "max_rounds" in call.error
    assert "7}): succeeded" in call.error
    assert "failed, and perhaps done in part" in call.error


def test_a_message_waits_for_the_root_and_a_child_takes_none(stage):
    work = chore()
    child = agent("child", working(10), work)
    root = agent("root", lambda run: Say(run.messages[0]) if run.rounds else tasks(child, 1), child)
    stage.serve(root)
    run = stage.submit(root)
    stage.until(lambda: work.begun)

    with pytest.raises(Rejected, match=run.id):
        stage.send(work.begun[0].run_id, "Hello.")
    stage.send(run.id, "Hurry.")
    assert stage.wait(run).output == "Hurry."
    assert [row.action for row in run.trace()].count("work") == 1


def test_every_event_and_step_below_is_in_the_roots_stream_and_trace(stage):
    leaf = agent("leaf", working(1), chore(cost_usd=0.25))
    child = agent("child", [tasks(leaf, 1)], leaf)
    run = stage.client.run(stage.run(agent("root", [tasks(child, 1)], child)).run_id)

    events, ids = list(run.events()), [stage.packets(each)[0].run_id for each in (leaf, child)]
    assert [event.run_id for event in events if event.type == "done"] == [*ids, run.id]
    own = [(event.type, event.data) for event in stage.client.run(ids[0]).events()]
    assert [(event.type, event.data) for event in events if event.run_id == ids[0]] == own
    for place, event in enumerate(events):
        assert list(run.events(after=event.cursor)) == events[place + 1 :]

    calls = [(row.depth, row.action, row.cost_usd) for row in run.trace() if row.kind == "tool"]
    assert calls == [(0, "child", 0.25), (1, "leaf", 0.25), (2, "work", 0.25)]


def test_a_child_on_another_queue_runs_there_and_needs_its_key_only_there(stage):
    work = chore()
    child = agent("child", working(0), work, queue="gpu")
    root = agent("root", [tasks(child, 1)], child)
    stage.serve(root, queues=["gpu"])
    stage.serve(root, queues=["default"])
    assert statuses(stage.wait(stage.submit(root))) == ["succeeded"]
    assert work.workers == ["worker-1"]

    keyed = agent("root", [], Agent("keyed", model="anthropic:claude-haiku-4-5", queue="gpu"))
    assert AgentRegistry([keyed], Settings.load(), ["default"]).queues[:-1] == ["default"]
    with pytest.raises(SetupError, match="ANTHROPIC_API_KEY"):
        AgentRegistry([keyed], Settings.load())


def test_no_two_runs_of_a_tree_share_an_idempotency_key(stage):
    @tool(effect="idempotent")
    def key(ctx: ToolContext):
        return ctx.idempotency_key

    child = agent(
        "child", lambda run: Say(run.actions[0].result) if run.rounds else Call("key"), key
    )
    packet = stage.run(agent("root", [tasks(child, 2), Call("key"), DONE], child, key))
    assert len({action.result for action in packet.actions}) == 3


def test_two_agents_of_one_name_are_refused():
    one, other = (Agent("twin", model=agent("x", []).model) for _ in range(2))
    with pytest.raises(SetupError, match="Two agents are named twin"):
        AgentRegistry([agent("a", [], one), agent("b", [], other)], Settings.load())
