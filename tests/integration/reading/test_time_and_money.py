"""Timelines, what a run waits for, and what a trace says is left, on a simulated clock."""

from datetime import timedelta

import pytest

from roundsman import Call, Say, TransientError, WaitFor, tool
from roundsman.core.views.display import status_in_words
from tests.integration.agents.helpers import spy
from tests.support.provider import Answer, Failure
from tests.support.stage import agent, chore, tasks, working


def lanes_of(run):
    return {lane.name: (round(lane.seconds), lane.cost_usd) for lane in run.timeline().lanes}


def delay_of(run):
    delay = run.info().waiting_for
    return delay and (delay.kind, delay.about)


def test_a_timeline_accounts_for_the_time_and_the_money(stage):
    look, pay = chore("read", "look", cost_usd=0.1), chore(name="pay", cost_usd=1, approval=True)
    steps = [working(10, 20, name="look"), Call("pay", seconds=5), Say("Done.")]
    packet = stage.run(agent("clerk", steps, look, pay))
    run = stage.client.run(packet.run_id)
    stage.pass_time(60)
    assert lanes_of(run)["waiting for a person"] == (60, 0)
    stage.resolve(packet, "approve")
    stage.wait(run)
    stage.pass_time(500)
    stage.send(run.id, "Thanks.")
    spent = stage.wait(run).spend.usd

    lanes, timeline = lanes_of(run), run.timeline()
    assert (lanes["look"], lanes["pay"]) == ((20, 0.2), (5, 1))
    assert (timeline.seconds, timeline.cost_usd) == (pytest.approx(85, abs=1), spent)
    assert [round(row.seconds) for row in run.trace() if row.kind == "tool"] == [10, 20, 0, 5]


def test_sub_agents_have_only_what_their_siblings_leave(stage):
    child = agent("helper", working(10, 10), chore(cost_usd=0.1))
    stage.serve(boss := agent("boss", [tasks(child, 2)], child, max_cost_usd=1))
    run = stage.submit(boss)
    stage.pass_time(15)
    assert (delay_of(run), lanes_of(run)["helper"]) == (("sub_agents", None), (15, 0.2))

    first = stage.client.run(stage.wait(run).actions[0].child_id)
    below = [row for row in run.trace() if row.depth and row.kind == "tool"]
    assert sorted(row.left_usd for row in below) == [0.6, 0.7, 0.8, 0.9]
    assert [row.left_usd for row in first.trace() if row.kind == "tool"] == [
        row.left_usd for row in below[:2]
    ]


def test_a_fork_has_only_its_own_time_and_money(fleet_of):
    child = agent("helper", [Call("work")], spy("read", cost_usd=0.5))
    fleet = fleet_of([Call("helper", task="Look."), Say("Done."), Say("Again.")], child)
    source = fleet.client.run(fleet.run("Go.").run_id)
    fleet.advance(1000)
    fork = source.fork(round=1)
    left = fleet.wait(fork.id).remaining.usd
    assert (fork.timeline().cost_usd, fork.trace()[-1].left_usd) == (0, left)
    assert "helper" not in lanes_of(fork)


def test_a_call_is_not_under_way_once_its_run_has_stopped(stage):
    packet = stage.run(agent("clerk", working(100), chore("read"), max_seconds=10))
    run = stage.client.run(packet.run_id)
    stage.resolve(packet, "resume", limits={"max_seconds": 500})
    stage.wait(run)
    shown = [status_in_words(row) for row in run.trace() if row.kind == "tool"]
    assert shown == ["interrupted", "succeeded"]


def test_runs_in_line_say_what_they_lack(stage):
    stage.serve(clerk := agent("clerk", working(100), chore()), slots=2)
    stage.cap("small", max_running=1)
    runs = [stage.submit(clerk, tenant=tenant) for tenant in ("small", "small", "big")]
    stage.pass_time(1)
    runs.append(stage.submit(clerk, tenant="big"))
    stage.pass_time(1)
    assert list(map(delay_of, runs)) == [None, ("tenant_slot", "small"), None, ("slot", "default")]


@pytest.mark.parametrize(
    ("rules", "cap", "expected"),
    [({"max_concurrency": 1}, "none", ("permit", "work")), ({"cost_usd": 1}, 1.5, ("money", None))],
)
def test_a_run_says_what_another_holds(stage, rules, cap, expected):
    stage.serve(clerk := agent("clerk", working(100), chore(**rules)))
    stage.cap(monthly_usd=cap)
    runs = [stage.submit(clerk) for _ in range(2)]
    stage.pass_time(5)
    assert set(map(delay_of, runs)) == {None, expected}


def test_a_retry_a_signal_and_a_start_are_named(fleet_of):
    @tool(effect="read")
    def export():
        return WaitFor("export")

    work = spy("read", TransientError("busy"), 1)
    fleet = fleet_of([Call("work"), Call("export")], work, export)
    run = fleet.start("Go.")
    assert delay_of(run) == ("retry", "work")
    assert status_in_words(run.trace()[-1]) == "between attempts"
    fleet.advance(60)
    assert delay_of(run) == ("signal", "export")
    assert {"waiting to retry work", "waiting for the signal export"} <= lanes_of(run).keys()

    start = run.info().created_at + timedelta(days=1)
    delay = fleet.start("Later.", start_at=start).info().waiting_for
    assert (delay.kind, delay.until) == ("start", start)


def test_a_rate_limit_is_named(fleet_of, provider):
    provider.play([Failure("rate_limit", headers={"retry-after": "30"}), Answer("Done.")])
    fleet = fleet_of(provider.model("openai-chat"))
    assert delay_of(fleet.start("Go.")) == ("rate_limit", "openai-chat:test-model")


def test_a_breaker_is_named(fleet_of, provider):
    provider.play(lambda seen: Failure())
    fleet = fleet_of(provider.model("openai-chat"))
    runs = [fleet.start("Go.") for _ in range(6)]
    assert delay_of(runs[-1]) == ("breaker", "openai-chat:test-model")


def test_a_batch_paces_its_jobs(stage):
    stage.serve(agent("clerk", working(100), chore()), slots=1)
    jobs = [{"prompt": "Go."}] * 2
    batch = stage.do(stage.cluster.client.submit_batch("clerk", jobs, max_cost_usd=1))
    stage.pass_time(1)
    runs = [stage.client.run(run.id) for run in stage.client.runs()]
    assert set(map(delay_of, runs)) == {None, ("batch", batch.id)}
