"""A call to a tool that is bound to a queue takes the run there and back."""

from contextlib import asynccontextmanager

import pytest

from roundsman import Allow, Call, Deny, SetupError, ToolContext, TransientError, tool
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.testing import TestFleet
from roundsman_worker.agents import AgentRegistry
from tests.integration.agents.helpers import statuses
from tests.simulation.timeline import here
from tests.support.stage import agent, chore, working

HOME, LAB = "worker-1", "worker-2"


def start(stage, clerk, lab=True):
    stage.serve(clerk, slots=1)
    if lab:
        stage.serve(clerk, queues=["lab"])
    return stage.submit(clerk)


def test_each_call_runs_at_its_own_queue_and_the_agents_code_at_home(stage):
    near, far, judged_at = chore(), chore(name="far", queue="lab"), set()

    def policy(call, run):
        judged_at.add(here().name)
        return Deny("No.") if call.arguments["n"] == 9 else Allow()

    turn = [Call("far", n=1), Call("work", n=2), Call("far", n=3), Call("far", n=9)]
    run = start(stage, agent("clerk", [turn], near, far, policy=policy, max_denials=1))

    assert statuses(stage.wait(run)) == ["succeeded"] * 3 + ["denied"]
    assert (far.workers, near.workers, judged_at) == ([LAB, LAB], [HOME], {HOME})


def test_neighbouring_reads_go_there_together_and_leave_their_slot_at_home(stage):
    far, other = chore("read", queue="lab"), agent("other", [])
    clerk = agent("clerk", [working(10, 10, 10)], far)
    stage.serve(clerk, other, slots=1)
    stage.serve(clerk, queues=["lab"])
    run = stage.submit(clerk)
    stage.until(lambda: far.begun)

    assert stage.wait(stage.submit(other)).ok
    assert (len(far.begun), run.packet()) == (3, None)
    assert stage.wait(run).ok


def test_an_approved_call_goes_there_and_is_retried_under_one_key(stage):
    keys = []

    @tool(effect="unsafe", queue="lab", approval=True, cost_usd=0.25)
    def far(ctx: ToolContext):
        keys.append((here().name, ctx.idempotency_key))
        if ctx.attempt == 1:
            raise TransientError("Busy.")

    run = start(stage, agent("clerk", [Call("far")], far))
    stage.resolve(stage.wait(run), "approve")
    packet = stage.wait(run)
    assert (packet.ok, packet.spend.usd) == (True, 0.5)
    assert keys == [(LAB, packet.actions[0].idempotency_key)] * 2


def test_with_no_worker_there_the_run_waits_without_a_slot_until_one_comes(stage):
    far = chore("unsafe", queue="lab")
    clerk = agent("clerk", working(0), far)
    run = start(stage, clerk, lab=False)
    stage.pass_time(700)
    load = run_blocking(stage.cluster.sound_store.fleet.stats()).queues
    assert (run.info().state, stage.tenant().running) == ("waiting", 0)
    assert ("lab", 1, 0, 0) in load

    stage.serve(clerk, queues=["lab"])
    assert (stage.wait(run).ok, len(far.begun)) == (True, 1)


def test_if_none_comes_it_times_out_naming_the_call_and_can_be_resumed(stage):
    far = chore("unsafe", queue="lab")
    clerk = agent("clerk", working(0), far, max_seconds=30)
    run = start(stage, clerk, lab=False)
    packet = stage.wait(run)
    assert (packet.reason, statuses(packet)) == ("timed_out", ["planned"])
    assert "work was still waiting for a worker" in packet.detail

    stage.serve(clerk, queues=["lab"])
    stage.resolve(packet, "resume", limits={"max_seconds": 60})
    assert (stage.wait(run).ok, len(far.begun)) == (True, 1)


def test_a_call_that_was_cancelled_on_its_way_never_runs(stage):
    far = chore("unsafe", queue="lab")
    clerk = agent("clerk", working(0), far)
    run = start(stage, clerk, lab=False)
    stage.pass_time(1)
    stage.cancel(run.id)
    stage.serve(clerk, queues=["lab"])
    assert (statuses(stage.wait(run)), far.begun) == (["cancelled"], [])


@pytest.mark.parametrize(
    ("effect", "reason"),
    [("read", "timed_out"), ("idempotent", "effect_unknown"), ("unsafe", "effect_unknown")],
)
def test_the_only_worker_there_dies_in_mid_call_for_good(stage, effect, reason):
    @tool(effect=effect, queue="lab", cost_usd=0.25)
    async def far():
        await here().exit()

    packet = stage.wait(start(stage, agent("clerk", [Call("far")], far, max_seconds=60)))
    assert (packet.reason, packet.spend.usd, stage.tenant().held_usd) == (reason, 0.25, 0)


def test_a_tool_that_kills_every_worker_there_ends_as_a_crash_loop(stage):
    @tool(effect="read", queue="lab")
    async def far():
        await here().crash()

    packet = stage.wait(start(stage, agent("clerk", [Call("far")], far)))
    assert (packet.reason, "crash loop" in packet.detail) == ("fatal_error", True)


def test_a_worker_there_does_not_keep_an_agent_from_being_gone(stage):
    clerk = agent("clerk", [], chore(queue="lab"))
    stage.serve(clerk, queues=["lab"])
    run = stage.submit(clerk)
    stage.pass_time(2500)
    assert "No worker has offered" in stage.until(run.packet, every_s=100).detail


def test_a_worker_there_enters_only_the_lifespans_of_agents_with_a_tool_there(stage):
    entered = []

    def lifespan_of(name):
        @asynccontextmanager
        async def lifespan():
            entered.append(name)
            yield

        return lifespan

    async def start_up(registry):
        for loaded in registry.values():
            async with loaded.running(stage.cluster.sound_store, registry.scrubber):
                pass

    agents = [agent(q, [], chore(queue=q), lifespan=lifespan_of(q)) for q in ("lab", "office")]
    stage.do(start_up(AgentRegistry(agents, Settings.load(), ["lab"])))
    assert entered == ["lab"]


def test_a_queue_that_nothing_uses_is_refused():
    with pytest.raises(SetupError, match=r"queue lba\. They use: default, lab"):
        AgentRegistry([agent("clerk", [], chore(queue="lab"))], Settings.load(), ["lba"])


def test_a_test_fleet_serves_every_queue():
    with TestFleet(agent("clerk", working(0), chore(queue="lab"))) as fleet:
        assert statuses(fleet.run("Go.")) == ["succeeded"]
