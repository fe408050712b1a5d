"""Every value that a trace cuts can be read whole."""

import pytest

from roundsman import Call, Rejected, Say, ToolError
from roundsman.core.views.values import formatted
from tests.integration.agents.helpers import DONE, calls, done_after, spy
from tests.support.provider import Answer

LARGE = {"rows": ["é" * 100] * 1000}


@pytest.mark.parametrize("move", [None, "pack_after", "archive_after"])
def test_each_value_is_read_whole_wherever_the_run_is(site, move):
    answer, error = "word " * 2000, "né" * 400
    fleet = site([*calls(1, 2), Say(answer)], spy("read", LARGE, ToolError(error)))
    history = [{"role": "user", "content": "Hello"}]
    run = fleet.client.run(fleet.run("Go. " * 999, data=LARGE, history=history).run_id)
    if move:
        getattr(fleet, move)()

    cut = [e for row in run.trace() for e in row.values.values() if not e.is_whole]
    assert [run.value(excerpt.name).content for excerpt in cut] == [LARGE, error, answer, answer]
    named = {"prompt": "Go. " * 999, "data": LARGE, "history": history, "answer": answer}
    named |= {"1-1.result": LARGE, "2-1.arguments": {"n": 2}, "2-1.error": error}
    assert {name: run.value(name).content for name in named} == named


def test_each_ending_keeps_its_answer(fleet_of):
    fleet = fleet_of([Say("First."), Say("Second.")])
    run = fleet.client.run(fleet.send(fleet.run("Go."), "More.").run_id)
    names = ("answer.1", "answer.2", "answer")
    assert [run.value(name).content for name in names] == ["First.", "Second.", "Second."]


def test_the_text_of_a_reply_that_broke_off_is_kept(fleet_of, provider):
    provider.play([Answer(lost := "Dear customer. " * 100, breaks="drop"), Answer("Done.")])
    fleet = fleet_of(provider.model("openai-chat"))
    run = fleet.client.run(fleet.run("Go.").run_id)
    broken, whole, _ = run.trace()
    assert run.value(broken.values["streamed"].name).content == lost
    assert "worst case" in broken.charge
    assert (list(whole.values), whole.charge) == (["text"], None)


def test_evidence_is_a_value(fleet_of):
    fleet = fleet_of(calls(1), spy("read", "x" * 5000), done_when=done_after(1))
    run = fleet.client.run(fleet.run("Go.").run_id)
    assert run.value(run.trace()[1].values["evidence"].name).content == {"1-1": "x" * 5000}


def test_a_name_that_the_run_lacks_is_refused(fleet_of):
    fleet = fleet_of([Call("work"), DONE], spy("read"))
    run = fleet.client.run(fleet.run("Go.").run_id)
    names = ["", "instructions", "answer.0", "answer.2", "1-1", "1-1.call", "1-2.result", None]
    names += ["0.0.text", "1.0.text", "1.99.text", "99.0.text", "9" * 40 + ".0.text", "99.streamed"]
    for name in [*names, "unread.1", "1-1.late.1", "evidence.1.x", "\ud800"]:
        with pytest.raises(Rejected, match="has no value"):
            run.value(name)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('{"a":[1]}', [("", '{\n  "a": [\n    1\n  ]\n}')]),
        ('{"usd": 0.10000000000000000001}', [("", '{"usd": 0.10000000000000000001}')]),
        ("[not JSON]", [("", "[not JSON]")]),
        ({"path": "a", "text": "1\n2"}, [("path", '"a"'), ("text", "1\n2")]),
        ([{"role": "user", "content": "Hi"}], [("user", "Hi")]),
    ],
)
def test_a_value_is_laid_out_and_not_changed(content, texts):
    assert formatted(content) == texts
