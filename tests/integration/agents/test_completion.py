import pytest
from pydantic import BaseModel

from roundsman import Progress, Say
from tests.integration.agents.helpers import DONE, calls, done_after, for_ever, never_done, spy
from tests.support.provider import Answer


class Verdict(BaseModel):
    refund: bool
    usd: float


def test_code_completes_the_run_without_a_last_word_from_the_model(play):
    packet = play(for_ever, spy("read"), done_when=done_after(2))
    assert (packet.reason, packet.rounds, packet.output) == ("completed", 2, None)
    assert packet.covered == {"1-1": 0, "2-1": 1}


def test_the_model_is_reminded_once_of_what_is_missing(play, provider):
    provider.play(lambda seen: Answer("All done."))
    packet = play(provider.model(), done_when=never_done)
    assert (packet.reason, packet.ok, len(provider.requests)) == ("no_tool_calls", False, 2)
    assert "The report is not written." in provider.requests[1].texts("user")[-1]


def test_a_reminder_that_helps_can_be_given_again(play):
    packet = play([DONE, *calls(1), DONE, *calls(2)], spy("read"), done_when=done_after(2))
    assert packet.reason == "completed"


@pytest.mark.parametrize(
    "answer", [Answer(" "), Answer("I will not.", finish="refused"), Answer("Half", finish="cut")]
)
def test_only_a_whole_answer_is_a_success(play, provider, answer):
    provider.play(lambda seen: answer)
    packet = play(provider.model())
    assert (packet.reason, packet.output) == ("no_tool_calls", None)


def test_done_when_sees_the_run_and_cannot_change_it(fleet_of):
    seen = []

    async def progress(run):
        (action,) = run.actions
        seen.append((run.prompt, run.tenant, run.data, run.rounds, run.output, run.spend.usd))
        action.result.append("forged")
        return Progress(missing=[] if run.output else ["An answer."])

    fleet = fleet_of([*calls(1), DONE], spy("read", ["real"], cost_usd=0.5), done_when=progress)
    packet = fleet.run("Go", tenant="acme", data=7)
    assert seen == [("Go", "acme", 7, 1, None, 0.5), ("Go", "acme", 7, 2, "Done.", 0.5)]
    assert (packet.reason, packet.actions[0].result) == ("completed", ["real"])


@pytest.mark.parametrize(
    "broken", [lambda run: 1 / 0, lambda run: True, lambda run: Progress(missing="")]
)
def test_a_broken_done_when_is_never_a_success(play, broken):
    packet = play([DONE], done_when=broken)
    assert packet.reason == "fatal_error" and packet.detail.startswith("done_when")


def test_a_run_goes_on_once_done_when_is_mended(fleet_of):
    findings, work = iter([None, Progress(missing=[])]), spy("unsafe")
    fleet = fleet_of(calls(1), work, done_when=lambda run: next(findings))
    packet = fleet.resolve(fleet.run("Go"), "resume")
    assert (packet.reason, packet.rounds, work.seen) == ("completed", 1, [1])


@pytest.mark.parametrize("form", ["{}", "Here it is:\n```json\n{}\n```"])
def test_a_typed_answer(play, form):
    packet = play([Say(form.format('{"refund": true, "usd": 5}'))], output=Verdict)
    assert packet.output == {"refund": True, "usd": 5}
    assert packet.output_as(Verdict) == Verdict(refund=True, usd=5)


def test_an_answer_of_the_wrong_shape_is_sent_back_with_the_reason(play, provider):
    provider.play([Answer('{"refund": true}'), Answer('{"refund": true, "usd": 5}')])
    assert play(provider.model(), output=Verdict).reason == "end_turn"
    assert '"usd"' in provider.requests[0].instructions
    assert "usd: Field required" in provider.requests[1].texts("user")[-1]


def test_an_answer_that_never_fits_is_no_success(play):
    packet = play([Say("Yes."), Say("Yes!")], output=Verdict)
    assert (packet.reason, packet.output) == ("no_tool_calls", None)


@pytest.mark.parametrize(
    "type, text, value", [(list[int], "[]", []), (bool, "false", False), (str, "12", "12")]
)
def test_any_type_can_be_the_output(play, type, text, value):
    packet = play([Say(text)], output=type)
    assert (packet.reason, packet.output_as(type)) == ("end_turn", value)
