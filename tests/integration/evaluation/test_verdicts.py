"""What counts as better, worse or the same."""

import pytest

from roundsman import Call, Rejected, SetupError, ToolError, TransientError, tool
from tests.integration.evaluation.shop import (
    DONE,
    FIND,
    clerk,
    compared,
    evaluated,
    find,
    keep,
    pay,
    refund,
    results,
)


@pytest.fixture
def fleet(serve):
    fleet = serve(clerk(FIND, pay()))
    fleet.run("Refund A.", tags={"team": "a"})
    return fleet


def test_calls_that_mean_the_same_get_their_stored_results_in_order(serve):
    fleet, seen = serve(clerk(FIND, pay(), FIND, Call("find", order="none"))), []
    fleet.run("Refund A.")
    spelt_out = Call("find", detailed=False, order="A")
    today = clerk(spelt_out, pay(20.0), FIND, Call("find", order="none"), FIND)
    run = compared(fleet, today, checks=keep(seen))
    first, later = {"order": "A", "look": 1}, {"order": "A", "look": 3}
    assert results(seen[1]) == [first, "Refunded 20.", later, "There is no such order.", later]
    assert (run.verdict, run.before.rounds, run.after.rounds) == ("same", 5, 6)
    assert (run.diverged.before, run.diverged.after.round) == (None, 5)


def test_other_writes_are_worse(fleet):
    changed, doubled = compared(fleet, clerk(FIND, pay(90))), clerk(pay(), pay(1), pay())
    assert (changed.verdict, changed.why) == ("worse", "Its writes differ.")
    assert [s.arguments["usd"] for s in (*changed.writes_dropped, *changed.writes_added)] == [
        20,
        90,
    ]
    assert (changed.diverged.before.round, changed.diverged.after.arguments["usd"]) == (2, 90)
    assert sorted(s.arguments["usd"] for s in compared(fleet, doubled).writes_added) == [1, 20]
    dropped = evaluated(fleet, clerk(FIND))
    assert (dropped.ok, dropped.problem) == (False, "1 of 1 got worse.")


def test_an_ignored_argument_may_differ(fleet):
    today = clerk(FIND, pay(note="Sorry!"))
    assert compared(fleet, today, ignore=["refund.note"]).verdict == "same"
    with pytest.raises(SetupError, match=r"Cannot ignore 'refund.nose'.* refund\.note"):
        compared(fleet, today, ignore=["refund.nose"])


def test_an_ending_decides(serve, fleet):
    short = clerk(FIND, pay(), max_rounds=1)
    assert compared(fleet, short).why == "It ends as max_rounds, not end_turn."
    failed = serve(short)
    failed.run("Refund A.")
    assert compared(failed, short).verdict == "same"
    assert compared(failed, clerk(FIND, pay())).verdict == "better"
    assert compared(failed, clerk(pay(), max_rounds=1)).verdict == "changed"


def test_checks_decide_before_writes(fleet):
    def pays_in_full(run):
        return run.writes[0].arguments["usd"] == 50

    async def pays(run):
        return bool(run.writes) and run.tags == {"team": "a"}

    better = compared(fleet, clerk(FIND, pay(50)), checks=[pays_in_full, pays])
    assert (better.verdict, better.why) == ("better", "It now passes pays_in_full.")
    worse = compared(fleet, clerk(FIND), checks=[pays_in_full, pays])
    assert (worse.verdict, worse.why) == ("worse", "It now fails pays.")
    assert worse.after.checks["pays_in_full"] == "raised IndexError: list index out of range"


def test_a_check_that_never_works_does_not_pass(fleet):
    found = evaluated(fleet, clerk(FIND, pay()), checks=[lambda run: None])
    assert "must return True or False, not NoneType" in found.runs[0].why
    assert (found.runs[0].verdict, found.ok) == ("inconclusive", False)


def test_a_read_with_no_stored_result_excuses_a_difference_unless_it_is_made(fleet):
    other, seen = Call("find", order="B"), []
    assert compared(fleet, clerk(other, pay())).verdict == "same"
    run = compared(fleet, clerk(other))
    assert (run.verdict, run.missing_results[0].arguments) == ("inconclusive", {"order": "B"})
    DONE.clear()
    live = compared(fleet, clerk(FIND, other, pay(5)), live_reads=True, checks=keep(seen))
    assert (live.verdict, DONE) == ("worse", [("find", "B")])
    assert results(seen[1])[1:] == [{"order": "B", "look": 1}, "Done."]


def test_an_answer_that_lacked_a_result_needs_a_check_to_count(serve):
    fleet, today = serve(clerk(FIND)), clerk(Call("find", order="B"))
    fleet.run("Where is A?")
    assert compared(fleet, today).why == "A call to find had no stored result."
    assert compared(fleet, today, checks=[lambda run: run.output == "Done."]).verdict == "same"


def test_a_stored_run_that_says_nothing_of_the_agent_is_skipped(serve):
    @tool(effect="read", retries=0)
    def count() -> int:
        """Count the stock."""
        raise TransientError("The warehouse is down.")

    fleet = serve(clerk(Call("count"), tools=[count]))
    down = fleet.run("Count.").run_id
    fleet.client.run(down).fork(round=0)
    fleet.client.submit("clerk", "Count.").cancel()
    fleet.advance(1)
    fleet.client.submit("clerk", "Count.")
    found = evaluated(fleet, clerk())
    assert [run.verdict for run in found.runs] == ["skipped"] * 4
    whys = ("not ended", "user_cancel", "a fork", "warehouse is down")
    assert all(why in run.why for why, run in zip(whys, found.runs, strict=True))
    assert found.problem.startswith("No run could be compared")


def test_a_write_that_failed_fails_again_and_is_no_write(serve):
    @tool(effect="unsafe")
    def ship(to: str) -> str:
        """Ship it."""
        if to == "moon":
            raise ToolError("Too far.")
        return "Shipped."

    fleet = serve(clerk(Call("ship", to="moon"), Call("ship", to="Oslo"), tools=[ship]))
    fleet.run("Ship it.")
    assert compared(fleet, clerk(Call("ship", to="Oslo"), tools=[ship])).verdict == "same"
    assert compared(fleet, clerk(Call("ship", to="moon"), tools=[ship])).after.writes == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"tags": {"team": "b"}}, "No stored run of clerk matches"),
        ({"max_cost_usd": float("nan")}, "max_cost_usd"),
        ({"runs": ["run_1"]}, "no run"),
        ({"runs": ["run_1"], "tenant": "acme"}, "not both"),
    ],
)
def test_nothing_to_evaluate_is_an_error(fleet, options, why):
    with pytest.raises(Rejected, match=why):
        evaluated(fleet, clerk(tools=[find, refund]), **options)
