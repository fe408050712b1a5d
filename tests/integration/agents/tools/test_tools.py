import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from roundsman import Agent, Call, Scripted, SetupError, ToolContext, ToolError, tool
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import DONE, calls, spy, statuses
from tests.support import provider as wire


def test_sync_and_async_tools_both_run(play):
    @tool(effect="read")
    async def later(n: int):
        await asyncio.sleep(0)
        return n + 1

    packet = play([Call("work", n=1), Call("later", n=1), DONE], spy("read"), later)
    assert [action.result for action in packet.actions] == [1, 2]
    assert (packet.reason, packet.output, packet.rounds) == ("end_turn", "Done.", 3)


def test_the_context_tells_a_tool_whose_call_it_is(fleet_of):
    work = spy("read")
    packet = fleet_of([*calls(1, 2), DONE], work).run("Go", tenant="acme", data={"user": 7})
    ctx = work.contexts[1]
    assert (ctx.run_id, ctx.tenant, ctx.attempt) == (packet.run_id, "acme", 1)
    assert (ctx.data, ctx.deps, ctx.actions[0].result) == ({"user": 7}, None, 1)
    assert [c.idempotency_key for c in work.contexts] == [a.idempotency_key for a in packet.actions]


def test_no_two_calls_share_a_key_within_a_run_or_across_runs(fleet_of):
    work = spy("idempotent")
    fleet = fleet_of([calls(1, 2), *calls(1), DONE], work)
    fleet.run("Go")
    fleet.run("Go")
    assert len({ctx.idempotency_key for ctx in work.contexts}) == 6


def test_a_tool_cannot_change_the_data_that_the_next_one_sees(fleet_of):
    @tool(effect="read")
    def work(ctx: ToolContext, n: int):
        return ctx.data["items"].pop()

    packet = fleet_of([*calls(1, 2), DONE], work).run("Go", data={"items": ["a", "b"]})
    assert [action.result for action in packet.actions] == ["b", "b"]


def test_the_model_sees_results_and_never_the_data(fleet_of, provider):
    provider.play([wire.Answer(calls=[wire.Call("work")]), wire.Answer("Done.")])
    fleet = fleet_of(provider.model(), spy("read", {"state": "sent"}), instructions="Be brief.")
    fleet.run("Go", data={"user": "customer-4711"})
    last = provider.requests[-1]
    assert (last.instructions, last.texts("result")) == ("Be brief.", ['{"state": "sent"}'])
    assert not any("customer-4711" in str(seen.body) for seen in provider.requests)


@pytest.mark.parametrize("arguments", [{"n": "many"}, {"n": 1, "extra": 2}, {"ctx": {}}])
def test_bad_arguments_are_a_short_error_and_the_run_goes_on(play, arguments):
    work = spy("unsafe")
    packet = play([Call("work", **arguments), *calls(1), DONE], work)
    assert (statuses(packet), work.seen, packet.ok) == (["failed", "succeeded"], [1], True)
    assert packet.actions[0].error.startswith(f"Bad arguments: {list(arguments)[-1]}")


def test_a_tool_past_its_cap_is_refused_and_the_run_goes_on(play):
    work = spy("read", max_calls=2)
    packet = play([calls(1, 2, 3), *calls(4), DONE], work)
    assert (sorted(work.seen), packet.reason) == ([1, 2], "end_turn")
    assert statuses(packet) == ["succeeded", "succeeded", "blocked", "blocked"]


def test_a_call_costs_its_price_even_if_it_fails(play):
    packet = play([*calls(1, 2, 3), DONE], spy("read", "ok", ToolError("No."), cost_usd=0.1))
    assert (packet.spend.usd, packet.spend.tool_usd, packet.spend.retry_usd) == (0.3, 0.3, 0)


def test_neighbouring_reads_run_together(play):
    all_here = threading.Barrier(10, timeout=10)
    packet = play([calls(*range(10)), DONE], spy("read", all_here.wait))
    assert statuses(packet) == ["succeeded"] * 10


def test_writes_run_alone_and_in_order(play):
    history = []

    async def step(n: int):
        history.append(f"+{n}")
        await asyncio.sleep(0.01)
        history.append(f"-{n}")

    look, write = tool(effect="read", name="look")(step), tool(effect="unsafe", name="work")(step)
    play([[*calls(1, name="look"), *calls(2, 3), *calls(4, name="look")], DONE], look, write)
    assert history == ["+1", "-1", "+2", "-2", "+3", "-3", "+4", "-4"]


def test_a_lifespan_is_entered_once_and_left_at_the_end(fleet_of):
    history = []

    @asynccontextmanager
    async def connect():
        history.append("open")
        yield "pool"
        history.append("shut")

    work = spy("read")
    with fleet_of([*calls(1), DONE], work, lifespan=connect) as fleet:
        fleet.run("One")
        fleet.run("Two")
        assert (history, [ctx.deps for ctx in work.contexts]) == (["open"], ["pool", "pool"])
    assert history == ["open", "shut"]


@asynccontextmanager
async def no_database():
    raise OSError("no database")
    yield


def test_a_lifespan_that_fails_says_why(fleet_of):
    with pytest.raises(SetupError, match="clerk: its lifespan raised OSError: no database"):
        fleet_of([], lifespan=no_database)


def test_a_test_can_replace_the_model_and_the_lifespan():
    work = spy("read")
    agent = Agent("clerk", model="anthropic:claude-sonnet-5-6", tools=[work], lifespan=no_database)
    with TestFleet(agent, model=Scripted([*calls(1), DONE]), deps="fake") as fleet:
        assert fleet.run("Go").ok
    assert work.contexts[0].deps == "fake"
