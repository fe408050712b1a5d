from itertools import pairwise

import pytest
from pydantic import SecretStr

from roundsman import Call, ToolError, tool
from tests.integration.agents.helpers import DONE, calls, never_done, spy, statuses


@pytest.mark.parametrize("outcome", ["same", ToolError("No.")])
def test_the_third_equal_call_never_runs(play, outcome):
    work = spy("read", outcome)
    packet = play(calls(1, 1, 1), work)
    assert (packet.reason, work.seen, statuses(packet)[-1]) == ("non_progress", [1, 1], "blocked")


@pytest.mark.parametrize("effect", ["read", "unsafe"])
def test_the_third_turn_of_two_alternating_calls_never_runs(play, effect):
    work = spy(effect)
    assert (play(calls(1, 2) * 3, work).reason, work.seen) == ("non_progress", [1, 2, 1, 2])


def test_test_edit_test_goes_on(play):
    steps = [step for n in range(4) for step in (Call("test"), Call("edit", n=n))]
    test, edit = spy("read", "1 failed", name="test"), spy("unsafe", "ok", name="edit")
    assert set(statuses(play([*steps, DONE], test, edit))) == {"succeeded"}


def test_a_call_whose_result_changes_goes_on(play):
    assert play([*calls(1) * 5, DONE], spy("read", "a", "b", "c", "d", "e")).reason == "end_turn"


def test_a_resume_is_news(fleet_of):
    work = spy("read")
    fleet = fleet_of(calls(1) * 5, work)
    packet = fleet.resolve(fleet.run("Go"), "resume")
    assert statuses(packet) == ["succeeded", "succeeded", "blocked", "succeeded", "blocked"]


@pytest.mark.parametrize(
    "spellings",
    [
        [{"usd": 1}, {"usd": 1.0, "tags": {}}, {"tags": {}, "usd": "1"}],
        [{"tags": {"a": 1, "b": 2}}, {"tags": {"b": 2, "a": 1}}, {"tags": {"a": 1, "b": 2}}],
        [{"ids": [0, 8]}, {"ids": [8, 0]}, {"ids": [0, 8]}],
    ],
    ids=["numbers and defaults", "order of keys", "order in a set"],
)
def test_arguments_are_compared_by_meaning(play, spellings):
    @tool(effect="read")
    def work(usd: float = 0, tags: dict[str, int] = {}, ids: frozenset[int] = frozenset()): ...  # noqa: B006

    packet = play([Call("work", **arguments) for arguments in spellings], work)
    assert statuses(packet) == ["succeeded", "succeeded", "blocked"]


def test_writes_that_differ_only_in_a_masked_argument_both_run(play):
    @tool(effect="unsafe")
    def set_pin(pin: SecretStr): ...

    packet = play([Call("set_pin", pin="1111"), Call("set_pin", pin="2222"), DONE], set_pin)
    assert statuses(packet) == ["succeeded", "succeeded"]


def test_equal_reads_in_a_turn_run_and_cost_once(play):
    work = spy("read", cost_usd=1)
    packet = play([calls(7, 7, 7), DONE], work)
    assert ([a.result for a in packet.actions], work.seen, packet.spend.usd) == ([7] * 3, [7], 1)


def test_a_read_after_a_write_in_one_turn_is_fresh(play):
    look = spy("read", "before", "after", name="look")
    packet = play([[Call("look"), Call("work"), Call("look")], DONE], look, spy("unsafe"))
    assert packet.actions[-1].result == "after"


@pytest.mark.parametrize("steps", [calls(1, 1), [calls(1, 1)]], ids=["two turns", "one turn"])
@pytest.mark.parametrize("effect", ["idempotent", "unsafe"])
def test_a_write_equal_to_the_last_is_refused_and_the_run_goes_on(play, steps, effect):
    work = spy(effect)
    packet = play([*steps, DONE], work)
    assert (packet.reason, work.seen) == ("end_turn", [1])
    assert "has just succeeded" in packet.actions[1].error


def test_a_read_between_equal_writes_does_not_free_the_second(play):
    work = spy("unsafe")
    play([*calls(1), Call("look"), *calls(1), DONE], work, spy("read", name="look"))
    assert work.seen == [1]


def test_a_write_that_failed_may_be_made_again(play):
    packet = play([*calls(1, 1), DONE], spy("unsafe", ToolError("Not yet."), "ok"))
    assert statuses(packet) == ["failed", "succeeded"]


def test_a_repeatable_write_runs_again(play):
    work = spy("unsafe", 1, 2, 3, repeatable=True)
    assert (play([*calls(1) * 3, DONE], work).reason, work.seen) == ("end_turn", [1, 1, 1])


def test_polls_are_exempt_and_ever_further_apart(play):
    work = spy("read", "pending", polls=True)
    packet = play(calls(1) * 6, work, done_when=never_done, max_stalled_rounds=2, max_rounds=6)
    gaps = [b.started_at - a.started_at for a, b in pairwise(packet.actions)]
    assert (packet.reason, len(work.seen)) == ("max_rounds", 6)
    assert gaps[0] and gaps == sorted(set(gaps))
