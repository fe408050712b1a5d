"""Waits among workers that die, race and are replaced, on a real server."""

import pytest

from roundsman import Call, Happened, ToolContext, WaitFor, tool
from roundsman.client.signals import open_waits
from roundsman.store.redis.connection import run_blocking
from tests.simulation.timeline import here
from tests.support.stage import agent, open_stage


@pytest.fixture
def stage():
    with open_stage() as stage:
        yield stage


def exporter(**rules):
    @tool(effect="unsafe", **rules)
    async def export(ctx: ToolContext) -> WaitFor:
        export.calls += 1
        if export.dies:
            await here().crash()
        return WaitFor("export", timeout_s=1000)

    export.calls, export.dies = 0, False
    return export


def signal(stage, run, payload):
    stage.do(stage.cluster.client.run(run.id).signal("export", payload))


def test_a_waiting_run_holds_no_slot_and_outlasts_its_worker(stage):
    export = exporter()
    clerk = agent("clerk", [Call("export")], export, max_seconds=5)
    stage.serve(clerk, slots=1)
    runs = [stage.submit(clerk) for _ in range(3)]
    stage.until(lambda: all(run.info().waits for run in runs))
    assert (stage.tenant().running, stage.tenant().queued, stage.tenant().held_usd) == (0, 0, 0)
    (worker,) = stage.cluster.workers
    worker.call_soon(worker.on_sigterm)
    before = len(stage.cluster.network.carried)
    stage.pass_time(500)
    assert not any(c.name == "schedule/lease" for c in stage.cluster.network.carried[before:])

    for number, run in enumerate(runs):
        signal(stage, run, number)
    assert [stage.wait(run).actions[0].result for run in runs] == [0, 1, 2]
    assert export.calls == 3


def test_a_signal_that_comes_as_the_run_settles_down_to_wait_wakes_it(stage):
    async def signal_in_the_gap(side, command=None):
        if command and (side, command.name) == ("after", "signals/read") and not sent:
            sent.append(run.signal("export", "just in time"))

    clerk, sent = agent("clerk", [Call("export")], exporter()), []
    stage.cluster.faults.hazard = signal_in_the_gap
    stage.serve(clerk)
    run = stage.submit(clerk)
    assert stage.wait(run).actions[0].result == "just in time"
    assert stage.now_s < 100


def test_a_wait_that_closes_as_it_is_read_is_not_shown_as_open(stage):
    clerk = agent("clerk", [Call("export")], exporter())
    stage.serve(clerk)
    run, store = stage.submit(clerk), stage.cluster.sound_store
    stage.until(lambda: run.info().waits)
    header = run_blocking(store.runs.header(run.id))
    signal(stage, run, "ready")
    stage.wait(run)
    assert header.waits and run_blocking(open_waits(store, header)) == []


def test_reconcile_can_take_up_the_wait_that_a_dead_worker_never_stored(stage):
    async def find(ctx):
        return Happened(WaitFor("export"))

    export = exporter(reconcile=find)
    export.dies, clerk = True, agent("clerk", [Call("export")], export)
    stage.serve(clerk)
    run = stage.submit(clerk)
    stage.until(lambda: run.info().waits)
    signal(stage, run, "ready")
    assert (stage.wait(run).actions[0].result, export.calls) == ("ready", 1)
