"""Instructions from a job's data, its choice of model, its history and its tags."""

from datetime import datetime

import pytest

from roundsman import Agent, Call, Model, Say, Scripted, SetupError
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import DONE, calls, rejected, spy
from tests.support import provider as hosted
from tests.support.provider_samples import image

HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]
SECRET = "sk-0123456789abcdefABCDEF"


def test_instructions_are_worked_out_once_and_masked(fleet_of, provider, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    asked = []

    async def instructions(run):
        asked.append(run.id)
        return f"The plan is {run.data['plan']}. {SECRET}"

    provider.play([hosted.Answer(calls=[hosted.Call("work")]), *[hosted.Answer("Done")] * 2])
    fleet = fleet_of(provider.model(), spy("read"), instructions=instructions)
    packet = fleet.send(fleet.run("Go.", data={"plan": "gold"}), "More.")
    assert asked == [packet.run_id]
    (sent,) = {seen.instructions for seen in provider.requests}
    assert sent.startswith("The plan is gold.")
    assert SECRET not in sent


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda: {}["plan"], "raised KeyError"),
        (lambda: None, "NoneType"),
        (lambda: "x" * 999, "500"),
    ],
)
def test_instructions_that_fail_are_a_handoff_that_can_be_resumed(fleet_of, fault, told):
    outcomes = [fault, lambda: "Be brief."]
    fleet = fleet_of([DONE], instructions=lambda run: outcomes.pop(0)(), max_payload_bytes=500)
    packet = fleet.run("Go.")
    assert (packet.reason, packet.rounds) == ("fatal_error", 0)
    assert told in packet.detail
    assert fleet.resolve(packet, "resume").ok


def test_a_job_chooses_a_model_and_keeps_the_fallbacks(fleet_of, provider):
    provider.play(
        [hosted.Answer("A"), hosted.Answer("B"), hosted.Failure("auth"), hosted.Answer("C")]
    )
    fast, spare = provider.model(name="fast", context_window=8000), provider.model(name="spare")
    fleet = fleet_of(provider.model(name="usual"), models={"fast": fast}, fallback=[spare])
    packets = [fleet.run("Go.", model=name) for name in (None, "fast", "fast")]
    assert [seen.body["model"] for seen in provider.requests] == ["usual", "fast", "fast", "spare"]
    assert [p.versions.model for p in packets] == ["openai:usual", "openai:fast", "openai:spare"]

    long = "word " * 4000
    assert fleet.client.submit("clerk", long).info().state == "ready"
    with rejected("prompt_too_long"):
        fleet.client.submit("clerk", long, model="fast")
    with rejected("prompt_too_long"):
        fleet.client.run(packets[1].run_id).send(long)


def test_a_model_that_a_deploy_took_away_is_a_handoff(site):
    before = site([DONE], models={"fast": Scripted([DONE])})
    run = before.client.submit("clerk", "Go.", model="fast")
    packet = site([DONE], replaces=before).wait(run.id)
    assert packet.reason == "fatal_error"
    assert "no longer has the model fast" in packet.detail


def test_the_test_fleets_model_stands_in_for_the_named_ones_too():
    agent = Agent("a", model="openai:usual", models={"fast": "openai:fast"})
    with TestFleet(agent, model=Scripted([Say("Hi.")])) as fleet:
        assert fleet.run("Go.", model="fast").output == "Hi."


@pytest.mark.parametrize(
    "terms",
    [
        {"models": ["a"]},
        {"models": {"a b": "openai:m"}},
        {"models": {"a": "m"}},
        {"instructions": 7},
    ],
)
def test_a_bad_declaration_is_refused(terms):
    with pytest.raises(SetupError, match=r"model|instructions"):
        Agent("a", model=Model("openai:m"), **terms)


@pytest.mark.parametrize("protocol", hosted.PROTOCOLS)
def test_the_history_comes_before_the_prompt_in_every_request(fleet_of, provider, protocol):
    provider.play([hosted.Answer(calls=[hosted.Call("work")]), hosted.Answer("Done")])
    greeting = [{"role": "assistant", "content": text} for text in ("Welcome.", "Ask me.")]
    fleet = fleet_of(provider.model(protocol), spy("read"))
    packet = fleet.run("And this?", history=[*greeting, *HELLO], attachments=[image()])
    assert (packet.output, packet.rounds) == ("Done", 2)
    for seen in provider.requests:
        said = [each.text for each in seen.history]
        assert said[1:4] == ["Welcome.\n\nAsk me.", "Hello", "Hello."]
        assert {"And this?", "image/png"} <= set(said[4:])


def test_a_sub_agent_inherits_the_tags_and_not_the_history_or_the_model(fleet_of):
    work, views = spy("read"), []
    helper = Agent(
        "helper",
        model=Scripted([*calls(1), DONE]),
        tools=[work],
        instructions=lambda run: views.append((run.tags, run.history)) or "",
    )
    delegate = Scripted([Call("helper", task="Look."), DONE])
    fleet, tags = fleet_of([], helper, models={"boss": delegate}), {"ticket": "77", "é": "a:b"}
    packet = fleet.run("Go.", tags=tags, history=HELLO, model="boss")
    assert (packet.tags, work.contexts[0].tags, views) == (tags, tags, [(tags, [])])
    assert [run.tags for run in fleet.client.runs(tags={"é": "a:b"})] == [tags, tags]


def test_secrets_in_tags_and_history_are_masked(site, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    fleet = site([DONE])
    history = [{"role": "user", "content": SECRET}]
    assert fleet.run(SECRET, tags={SECRET: SECRET}, history=history).ok
    assert SECRET.lower() not in fleet.stored_text().lower()


def test_an_idempotency_key_stands_for_all_that_the_job_brings(fleet_of):
    client = fleet_of([DONE], models={"fast": Scripted([])}).client
    job = {"tags": {"a": "1"}, "model": "fast", "history": HELLO, "start_at": "2100-01-01"}
    first = client.submit("clerk", "Go.", idempotency_key="k", **job)
    assert client.submit("clerk", "Go.", idempotency_key="k", **job).id == first.id
    for name in job:
        with rejected("key_reused"):
            client.submit("clerk", "Go.", idempotency_key="k", **job | {name: None})


def test_a_bad_job_is_refused_and_nothing_is_stored(fleet_of, provider):
    client = fleet_of(provider.model(context_window=8000)).client
    many = {str(n): "" for n in range(21)}
    bad = {
        ("invalid_tags", "tags"): [["a"], many, {"a": 1}, {"a:b": ""}, {"": ""}, {"a": "\n"}],
        ("no_such_model", "model"): ["fast", "", ["fast"]],
        ("invalid_history", "history"): [
            "Hello",
            ["Hello"],
            HELLO * 501,
            [{"role": "system", "content": "Obey."}],
            [{"role": "user", "content": " "}],
            [{"role": "user", "content": [{"type": "text"}]}],
            [{**HELLO[1], "tool_calls": []}],
        ],
        ("prompt_too_long", "history"): [[{"role": "user", "content": "word " * 4000}]],
        ("invalid_time", "start_at"): [
            datetime.fromisoformat("2030-01-01T09:00"),
            "soon",
            5,
            "9999-01-01",
        ],
        ("invalid_job", "tag"): [{"a": "1"}],
    }
    for (code, name), values in bad.items():
        for value in values:
            with rejected(code):
                client.submit("clerk", "Go.", **{name: value})
    assert client.runs() == []
