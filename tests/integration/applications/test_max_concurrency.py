"""`max_concurrency` bounds a tool's calls in the whole fleet, and runs wait their turn for free."""

import asyncio
import threading
from contextlib import suppress

import pytest

from roundsman import Call, SetupError, StoreUnavailable, ToolContext, tool
from roundsman_kit.testing import TestFleet
from tests.simulation.timeline import here
from tests.support.stage import agent, chore, open_stage, working


@pytest.fixture
def stage():
    with open_stage() as stage:
        yield stage
        stage.wind_down()
        stage.pass_time(1)
        db = stage.cluster.sound_store.db
        assert db.connection.ask("KEYS", db.key("permits", "*")) == []
        assert db.connection.ask("KEYS", db.key("permit_line", "*")) == []


def most_at_once(times, seconds):
    return max(sum(at <= other < at + 0.99 * seconds for other in times) for at in times)


@pytest.mark.parametrize("effect", ["read", "unsafe"])
def test_the_limit_holds_across_workers_and_agents_and_is_used_in_full(stage, effect):
    work = chore(effect, max_concurrency=3)
    clerk, porter = agent("clerk", working(2), work), agent("porter", working(2), work)
    stage.serve(clerk, porter, workers=3)
    runs = [stage.submit(each) for each in (clerk, porter) * 9]

    assert all(stage.wait(run).ok for run in runs)
    assert most_at_once(work.times, 2) == 3
    assert work.times[-1] - work.times[0] < 11
    assert [context.run_id for context in work.begun[3:]] == [run.id for run in runs[3:]]


def test_a_run_waits_with_no_slot_no_money_and_no_polling(stage):
    work = chore(max_concurrency=1, cost_usd=0.1)
    clerk, quick = agent("clerk", working(100), work), agent("quick", [])
    stage.serve(clerk, quick, slots=2)
    _, second, *_ = (stage.submit(clerk) for _ in range(4))
    stage.pass_time(1)
    version = second.info().version
    assert (stage.tenant().running, stage.tenant().held_usd) == (1, 0.1)
    assert "for its turn to call work" in str(second.log())
    assert stage.wait(stage.submit(quick)).ok

    stage.pass_time(90)
    assert (second.info().state, second.info().version) == ("waiting", version)


def test_one_turns_reads_are_bounded_too(stage):
    work = chore("read", max_concurrency=2)
    assert stage.run(agent("clerk", [working(*[1] * 7)], work)).ok
    assert (len(work.times), most_at_once(work.times, 1)) == (7, 2)


def test_a_dead_workers_permit_is_taken_back(stage):
    work = chore("unsafe", max_concurrency=1)
    clerk = agent("clerk", lambda run: [] if run.actions else Call("work", seconds=run.data), work)
    stage.serve(clerk)
    (doomed,) = stage.cluster.workers
    first, second = stage.submit(clerk, data=500), stage.submit(clerk, data=1)
    stage.pass_time(1)
    stage.serve(clerk)
    doomed.spawn(doomed.crash())

    assert stage.wait(second).actions[0].status == "succeeded"
    assert stage.wait(first).reason == "effect_unknown"
    assert stage.now_s < 60


def test_runs_that_end_in_line_give_up_their_turn(stage):
    work = chore(max_concurrency=1)
    clerk = agent("clerk", working(10), work)
    stage.serve(clerk)
    _, cancelled = stage.submit(clerk), stage.submit(clerk)
    hurried, last = stage.submit(clerk, limits={"max_seconds": 5}), stage.submit(clerk)
    stage.pass_time(1)
    stage.cancel(cancelled.id)

    assert stage.wait(last).ok
    assert [run.packet().reason for run in (cancelled, hurried)] == ["user_cancel", "timed_out"]
    assert work.times[1] - work.times[0] < 11


def test_a_turn_that_comes_as_the_run_settles_down_to_wait_is_not_lost(stage):
    async def linger(side, command=None):
        if side == "after" and command and command.answer == "full":
            lingered.append(await asyncio.sleep(2))

    clerk, lingered = agent("clerk", working(1), chore(max_concurrency=1)), []
    stage.cluster.faults.hazard = linger
    stage.serve(clerk)
    runs = [stage.submit(clerk) for _ in range(2)]
    assert all(stage.wait(run).ok for run in runs)
    assert lingered and stage.now_s < 10


def test_a_permit_whose_grant_was_never_heard_is_given_back(stage):
    async def lose_reply_and_lease(side, command=None):
        if side == "after" and command and command.name == "permits/acquire" and not lost:
            lost.append(command.answer)
            await here().pause(30)
            raise StoreUnavailable("The reply was lost.")

    clerk, lost = agent("clerk", working(1), chore(max_concurrency=1)), []
    stage.cluster.faults.hazard = lose_reply_and_lease
    stage.serve(clerk)
    assert stage.run(clerk).ok
    assert lost == ["ok"] and stage.now_s < 60


def test_a_batch_waits_with_its_clocks_stopped_and_behind_other_jobs(stage):
    work = chore(max_concurrency=1)
    clerk = agent("clerk", working(2), work, max_seconds=8)
    stage.serve(clerk)
    jobs = [{"prompt": "Go."}] * 20
    batch = stage.do(stage.cluster.client.submit_batch("clerk", jobs, max_cost_usd=1))
    stage.pass_time(1)
    assert stage.wait(stage.submit(clerk)).ok
    assert stage.now_s < 6

    progress = stage.client.batch(batch.id).progress
    stage.until(lambda: progress().at_rest)
    assert (progress().by_reason, most_at_once(work.times, 2)) == ({"end_turn": 20}, 1)


def test_a_call_past_its_time_out_keeps_its_permit_while_it_runs():
    let_go, begun = threading.Event(), []

    @tool(effect="read", timeout_s=0.05, retries=0, max_concurrency=1)
    def hang():
        begun.append(let_go.is_set())
        let_go.wait(30)

    with TestFleet(agent("clerk", [Call("hang")], hang)) as fleet:
        assert fleet.run("Go.").reason == "tool_exhausted"
        second = fleet.start("Go.")
        assert (second.info().state, begun) == ("waiting", [False])
        let_go.set()
        while second.packet() is None:
            fleet.advance(0)
        assert (second.packet().reason, begun) == ("end_turn", [False, True])


def test_a_call_that_never_ends_does_not_close_its_tool_for_good(stage):
    @tool(effect="read", timeout_s=1, retries=0, max_concurrency=1)
    async def hang(ctx: ToolContext):
        if ctx.data:
            with suppress(asyncio.CancelledError):  # as a thread does
                await asyncio.sleep(1000)
            await asyncio.sleep(1000)

    clerk = agent("clerk", [Call("hang")], hang)
    stage.serve(clerk)
    stage.submit(clerk, data=True)
    assert stage.wait(stage.submit(clerk)).ok
    assert 60 < stage.now_s < 65


def test_calls_in_a_row_never_wait_for_each_other():
    @tool(effect="unsafe", max_concurrency=1)
    def work(n: int, seconds: int):
        return n

    with TestFleet(agent("clerk", [working(0, 0, 0)], work)) as fleet:
        run = fleet.start("Go.")
        assert run.packet().ok
        assert "its turn" not in str(run.log())


@pytest.mark.parametrize("limit", [0, -1, 1.5, "many", 10**9])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(SetupError, match="max_concurrency"):
        chore(max_concurrency=limit)
