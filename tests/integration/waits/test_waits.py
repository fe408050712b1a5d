"""Waits on `TestFleet`, whose clock jumps."""

from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import BaseModel

from roundsman import (
    Agent,
    Call,
    Limits,
    Progress,
    Question,
    Rejected,
    Say,
    Scripted,
    Sleep,
    ToolContext,
    WaitFor,
    ask_user,
    sleep,
    tool,
)
from roundsman_kit.testing import TestFleet

DAY_S = 86_400
DONE = Say("Done.")


class Export(BaseModel):
    rows: int
    made_on: date | None = None


@pytest.fixture
def started():
    return []


@pytest.fixture
def fleet_of(started):
    @tool(effect="unsafe", cost_usd=0.01)
    def export(ctx: ToolContext, what: str = "export") -> WaitFor:
        started.append(what)
        return WaitFor(what, timeout_s=3 * DAY_S, result=Export)

    @tool(effect="read")
    def pick() -> Question:
        return Question("Which order?", answer=int, timeout_s=60)

    @tool(effect="unsafe", approval=True)
    def refund() -> str:
        return "refunded"

    fleets = []

    def make(*steps, tools=(), done_when=None, **limits):
        tools = [export, pick, refund, ask_user, sleep, *tools]
        terms = {"limits": Limits(max_seconds=30, **limits), "done_when": done_when}
        agent = Agent("clerk", model=Scripted([*steps, DONE]), tools=tools, **terms)
        fleets.append(TestFleet(agent))
        return fleets[-1]

    make.export = export
    yield make
    for fleet in fleets:
        fleet.close()


def refusal(call, *args, **terms):
    with pytest.raises(Rejected) as raised:
        call(*args, **terms)
    return raised.value.code


def results(fleet, run):
    packet = fleet.wait(run.id)
    assert packet.ok, packet.detail
    return [action.error or action.result for action in packet.actions]


def test_a_run_waits_for_days_at_no_cost_and_its_tool_runs_once(fleet_of, started):
    fleet = fleet_of(Call("export"))
    run = fleet.start("Go.")
    before = run.info()
    (wait,) = before.waits
    assert (wait.action_id, wait.kind, wait.name, wait.question) == (
        "1-1",
        "signal",
        "export",
        None,
    )
    assert wait.until - before.created_at == timedelta(days=3)
    assert fleet.client.runs()[0].waits == [wait]

    fleet.advance(2 * DAY_S)
    assert (run.info(), run.packet(), fleet.client.handoffs()) == (before, None, [])
    run.signal("export", {"rows": 7}, by="vendor")

    assert (results(fleet, run), started) == ([{"rows": 7}], ["export"])
    assert (run.packet().spend.usd, run.packet().remaining.seconds) == (0.01, 30)
    assert run.info().waits == []
    rows = [(row.action, row.status, row.result) for row in run.trace() if row.action_id]
    assert rows == [("export", "succeeded", {"rows": 7}), ("signal", None, "by vendor")]


def test_a_wait_is_an_event(fleet_of):
    fleet = fleet_of(Call("ask_user", question="Which one?"))
    run = fleet.start("Go.")
    data = next(event.data for event in run.events() if event.type == "waiting")
    assert data == run.info().waits[0].model_dump(mode="json", exclude={"run_id"})
    assert (data["kind"], data["question"]) == ("question", "Which one?")


def test_signals_that_come_early_are_kept_in_order_and_a_repeat_counts_once(fleet_of):
    fleet = fleet_of(Call("export"), Call("sleep", seconds=1), Call("export", what="other"))
    run = fleet.client.submit("clerk", "Go.")
    for rows in (1, 1):
        run.signal("export", {"rows": rows}, idempotency_key="first")
    run.signal("other", {"rows": 2})
    run.signal("other", {"rows": 3})
    assert refusal(run.signal, "export", {"rows": 9}, idempotency_key="first") == "key_reused"

    assert results(fleet, run)[::2] == [{"rows": 1}, {"rows": 2}]
    run.signal("export", {"rows": 1}, idempotency_key="first")  # a retry, however late
    assert refusal(run.signal, "export", {"rows": 1}) == "stopped"


@pytest.mark.parametrize(
    "payload", [None, {"rows": "many"}, {"rows": 1, "made_on": "soon"}, {1, 2}]
)
def test_a_payload_of_the_wrong_type_is_refused_and_the_wait_stays_open(fleet_of, payload):
    fleet = fleet_of(Call("export"))
    run = fleet.start("Go.")
    assert refusal(run.signal, "export", payload, idempotency_key="k") == "invalid_payload"
    fleet.advance(1)
    run.signal("export", {"rows": 1}, idempotency_key="k")
    assert results(fleet, run) == [{"rows": 1}]


def test_an_early_payload_of_the_wrong_type_is_dropped_with_an_error_event(fleet_of):
    fleet = fleet_of(Call("export"))
    run = fleet.client.submit("clerk", "Go.")
    run.signal("export", "nonsense")
    fleet.advance(0)
    run.signal("export", {"rows": 1})
    assert results(fleet, run) == [{"rows": 1}]
    assert [e.data["kind"] for e in run.events() if e.type == "error"] == ["dropped"]


def test_a_time_out_is_told_to_the_model_and_the_write_is_not_made_again(fleet_of, started):
    fleet = fleet_of(Call("export"), Call("export"))
    run = fleet.start("Go.")
    timed_out, again = results(fleet, run)
    assert "timed out" in timed_out
    assert "not made again" in again
    assert started == ["export"]


def test_a_time_out_is_no_success_and_a_resume_does_not_repeat_its_write(fleet_of, started):
    def exported(run):
        return Progress(missing=[] if run.successes("export") else ["an export"])

    fleet = fleet_of(Call("export"), done_when=exported, max_tool_errors=1)
    packet = fleet.run("Go.")
    assert packet.reason == "tool_exhausted"
    assert not fleet.resolve(packet, "resume").ok
    assert started == ["export"]


@pytest.mark.parametrize("ending", ["timed out", "cancelled"])
def test_a_fork_does_not_repeat_a_write_whose_result_never_came(fleet_of, started, ending):
    fleet = fleet_of(Call("export"))
    run = fleet.start("Go.")
    if ending == "cancelled":
        run.cancel()
    fleet.wait(run.id)
    fleet.wait(run.fork(round=0).id)
    assert started == ["export"]


def test_a_question_takes_one_answer(fleet_of):
    fleet = fleet_of(Call("pick"))
    run = fleet.start("Go.")
    run.answer(7)
    assert refusal(run.answer, 8) == "not_waiting"
    assert results(fleet, run) == [7]


def test_a_cancel_ends_the_wait_and_refuses_what_comes_after(fleet_of):
    fleet = fleet_of([Call("pick"), Call("export")])
    run = fleet.start("Go.")
    run.cancel()
    assert (refusal(run.answer, 7), refusal(run.signal, "export", {"rows": 1})) == ("stopped",) * 2
    packet = fleet.wait(run.id)
    assert (packet.reason, packet.final, run.info().waits) == ("user_cancel", True, [])
    assert [action.status for action in packet.actions] == ["cancelled"] * 2


def test_several_calls_of_a_turn_wait_at_once(fleet_of):
    questions = [Call("ask_user", question=text) for text in ("A?", "B?", "A?")]
    fleet = fleet_of([Call("export"), Call("sleep", seconds=600), *questions])
    run = fleet.start("Go.")
    assert [wait.kind for wait in run.info().waits] == ["signal", "sleep", "question", "question"]
    assert refusal(run.answer, "which?") == "ambiguous"
    run.answer("b", action_id="1-4")
    fleet.advance(1)
    run.answer("a")
    fleet.advance(600)
    assert [wait.kind for wait in run.info().waits] == ["signal"]
    run.signal("export", {"rows": 1})
    woke = run.info().created_at + timedelta(seconds=600)
    assert results(fleet, run) == [{"rows": 1}, woke.isoformat(timespec="seconds"), "a", "b", "a"]


def test_a_message_answers_a_question_if_text_will_do(fleet_of):
    fleet = fleet_of(Call("ask_user", question="Which?"), Call("pick"))
    run = fleet.start("Go.")
    for _ in range(2):
        run.send("The blue one.", idempotency_key="k")
        fleet.advance(0)
    run.send("Hurry.")
    fleet.advance(0)
    run.answer(7)
    assert results(fleet, run) == ["The blue one.", 7]
    assert [row.result for row in run.trace() if row.kind == "message"] == ["Hurry."]


def test_a_wait_outlasts_a_review_in_the_same_turn(fleet_of):
    fleet = fleet_of([Call("pick"), Call("refund")])
    run = fleet.start("Go.")
    assert run.packet().reason == "review_required"
    run.answer(7)
    fleet.advance(3600)
    packet = fleet.resolve(run.packet(), "approve")
    assert [action.result for action in packet.actions] == [7, "refunded"]


def test_an_answer_after_the_time_out_is_refused_even_while_no_worker_has_the_run(fleet_of):
    fleet = fleet_of([Call("pick"), Call("refund")])
    run = fleet.start("Go.")
    fleet.advance(60)
    assert refusal(run.answer, 7) == "not_waiting"
    assert "timed out" in fleet.resolve(run.packet(), "approve").actions[0].error


def test_sub_agents_wait_and_are_answered_through_their_parent(fleet_of, started):
    steps = [Call("ask_user", question="Which?"), Call("export"), DONE]
    helper = Agent("helper", model=Scripted(steps), tools=[ask_user, fleet_of.export])
    fleet = fleet_of([Call("helper", task="One."), Call("helper", task="Two.")], tools=[helper])
    run = fleet.start("Go.")
    first, second = run.info().waits
    assert refusal(run.answer, "This.", action_id="1-1") == "ambiguous"
    fleet.advance(DAY_S)
    fleet.client.run(first.run_id).answer("This.")
    fleet.advance(0)
    run.signal("export", {"rows": 1})
    run.send("That.")
    fleet.advance(DAY_S)
    assert [(wait.run_id, wait.name) for wait in run.info().waits] == [(second.run_id, "export")]
    run.signal("export", {"rows": 2})
    assert results(fleet, run) == ["Done."] * 2
    assert run.packet().remaining.seconds == 30


def test_a_jump_of_the_clock_ends_each_sleep_at_its_time(fleet_of):
    fleet = fleet_of(*(Call("sleep", seconds=hours * 3600) for hours in (1, 2)))
    run = fleet.start("Go.")
    fleet.advance(DAY_S)
    assert run.packet().ended_at - run.info().created_at == timedelta(hours=3)


def test_an_answer_never_goes_to_another_runs_question(fleet_of):
    helper = Agent(
        "helper", model=Scripted([Call("ask_user", question="B?"), DONE]), tools=[ask_user]
    )
    fleet = fleet_of([Call("ask_user", question="A?"), Call("helper", task="Ask.")], tools=[helper])
    run = fleet.start("Go.")
    own, below = run.info().waits
    assert refusal(run.answer, "b", action_id=below.action_id) == "ambiguous"
    run.answer("a", run_id=own.run_id)
    assert run.info().waits == [below]
    run.send("b")
    assert results(fleet, run) == ["a", "Done."]
    assert fleet.client.run(below.run_id).packet().actions[0].result == "b"


def test_a_late_signal_is_not_the_result_of_the_next_write(fleet_of):
    @tool(effect="unsafe")
    def order(what: str) -> WaitFor:
        return WaitFor("ready", timeout_s=60)

    steps = Call("order", what="a"), Call("sleep", seconds=60), Call("order", what="b")
    fleet = fleet_of(*steps, tools=[order])
    run = fleet.start("Go.")
    fleet.advance(90)
    run.signal("ready", "a")
    fleet.advance(40)
    run.signal("ready", "b")
    assert results(fleet, run)[2] == "b"


def test_equal_answers_are_not_a_loop(fleet_of):
    fleet = fleet_of(*[Call("ask_user", question="More?")] * 4)
    run = fleet.start("Go.")
    for _ in range(4):
        run.answer("yes")
        fleet.advance(0)
    assert results(fleet, run) == ["yes"] * 4


def test_a_sleep_until_a_time_wakes_then_or_at_once_if_that_has_passed(fleet_of):
    @tool(effect="read")
    def rest(year: int) -> Sleep:
        return Sleep(until=datetime(year, 1, 1, tzinfo=UTC))

    fleet = fleet_of(Call("rest", year=2000), Call("rest", year=2100), tools=[rest])
    run = fleet.start("Go.")
    now = run.info().created_at.isoformat(timespec="seconds")
    assert results(fleet, run) == [now, "2100-01-01T00:00:00+00:00"]


def test_an_exported_run_waits_on_and_keeps_its_signals(fleet_of, started, tmp_path):
    steps = [Call("pick"), Call("export")], Call("sleep", seconds=1)
    here, there = fleet_of(*steps), fleet_of(*steps)
    run = here.start("Go.")
    run.answer(7)
    run.export(tmp_path / "run.json")
    moved = there.client.import_run(tmp_path / "run.json")
    there.advance(0)
    moved.signal("export", {"rows": 1})
    assert (results(there, moved)[:2], started) == ([7, {"rows": 1}], ["export"])


def test_kept_signals_are_bounded(fleet_of):
    run = fleet_of().client.submit("clerk", "Go.")
    assert refusal(run.signal, "big", "x" * 1_000_001) == "too_large"
    assert refusal(run.signal, "") == refusal(run.signal, "a\nb") == "invalid_signal"
    for _ in range(100):
        run.signal("ping")
    assert refusal(run.signal, "ping") == "inbox_full"


def test_a_secret_in_a_question_or_an_answer_is_masked(fleet_of, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-live-0123456789abcdefABCDEF")

    @tool(effect="read")
    def check() -> Question:
        return Question(f"Is it {secret}?")

    fleet = fleet_of(Call("check"), tools=[check])
    run = fleet.start("Go.")
    assert secret not in run.info().waits[0].question
    run.answer(f"Yes, {secret}.")
    assert secret not in str(results(fleet, run)) + str(run.log())


@pytest.mark.parametrize(
    "make",
    [
        lambda: WaitFor(""),
        lambda: WaitFor("a", timeout_s=float("nan")),
        lambda: Question(""),
        lambda: Sleep(),
        lambda: Sleep(-1),
        lambda: Sleep(until=datetime.max.replace(tzinfo=UTC)),
        lambda: Sleep(until=datetime.fromisoformat("2030-01-01")),
    ],
)
def test_a_wait_that_makes_no_sense_is_refused_in_the_tool(make):
    with pytest.raises(ValueError, match=r"must|either"):
        make()
