"""`run.request` gives what the provider received, and costs the log little."""

import json
import os
from contextlib import ExitStack

import pytest

from roundsman import (
    MCP,
    Agent,
    Ask,
    Attachment,
    Call,
    Limits,
    Rejected,
    Say,
    Scripted,
    tool,
)
from roundsman.runtime.scrubbing import MASK
from roundsman_worker.round.cache import RunCache
from tests.integration.context.reading import Reader, levels, page
from tests.integration.mcp.http_server import Site as ToolServer
from tests.integration.retention.site import Site
from tests.support import provider as wire
from tests.support.provider import Answer, Failure, Provider
from tests.support.provider_samples import image, pdf

INSTRUCTIONS = 'Read "every" page.\nÜberprüfe sie 😀, and say what you found in them.'
KEY = "[4fQ9zT7wLm2Xc8Rb"
"""It begins as the mask does, so that a copy from the last body ends inside it."""


@pytest.fixture
def fleet_of(server, tmp_path):
    with ExitStack() as stack:

        def build(model, *tools, replaces=None, instructions=INSTRUCTIONS, **settings):
            terms = {"instructions": instructions, "limits": Limits(max_rounds=200), **settings}
            agent = Agent("reader", model=model, tools=tools, **terms)
            shared = (replaces.store.clock.now_ms(), replaces.prefix) if replaces else ()
            return stack.enter_context(Site(agent, server, tmp_path / "archive", *shared))

        yield build


def bodies(run, first=1):
    """Every request of a run, as text, so that the order of fields counts."""
    return [
        json.dumps(run.request(round=round, attempt=each.attempt))
        for round in range(first, run.info().rounds + 1)
        for each in run.requests(round=round)
    ]


def received(*providers):
    return [json.dumps(seen.body) for provider in providers for seen in provider.requests]


def play(fleet, prompt="Read.", **terms):
    packet = fleet.run(prompt, **terms)
    assert packet.ok, packet.detail
    return fleet.client.run(packet.run_id)


def stored_sizes(run):
    return [len(json.dumps(entry.data)) for entry in run.log(limit=10_000) if entry.kind == "sent"]


def refusal(read, **terms):
    with pytest.raises(Rejected) as raised:
        read(**terms)
    return raised.value.code, raised.value.message


def test_history_files_thinking_and_messages_wherever_the_run_is_kept(
    fleet_of, provider, protocol, tmp_path
):
    @tool(effect="read")
    async def chart(title: str):
        return [{"title": title, "rows": [1.5, None, True]}, Attachment(image(size=(90, 90)))]

    drawing = wire.Call("chart", {"title": 'Line "one"\n\u2028of € and \\ ' * 9})
    calls = [drawing, wire.Call("nothing")]
    provider.play([Answer("One.", "Hmm. " * 30, calls), Answer("Done."), Answer("Again.")])
    fleet = fleet_of(provider.model(protocol), chart)
    history = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "Hi. " * 20}]
    run = play(fleet, attachments=[image(), pdf()], history=history)
    fleet.send(run.packet(), "Once more, and this time with all of the rows.")
    assert bodies(run) == received(provider)
    assert run.request(round=3) == provider.requests[2].body
    assert "iVBOR" not in str([entry.data for entry in run.log() if entry.kind == "sent"])

    fleet.pack_after()
    assert bodies(run) == received(provider)
    fleet.archive_after()
    assert run.info().archived and bodies(run) == received(provider)
    run.export(tmp_path / "run.json")
    elsewhere = fleet_of(Scripted([]))
    assert bodies(elsewhere.client.import_run(tmp_path / "run.json")) == received(provider)

    fleet.client.erase(run.id)
    assert refusal(run.request, round=1)[0] == "no_such_run"
    assert "every" not in fleet.stored_text()


def test_every_level_of_compaction_and_recall(fleet_of, protocol):
    ending = [
        Answer(calls=[wire.Call("page", {"number": 0, "chars": 30_000})]),
        Answer(calls=[wire.Call("recall", {"id": "1-1"})]),
        Answer("Done"),
    ]
    with Provider(Reader(9, 900, batch=4, thinking=600, then=ending), window=4096) as provider:
        fleet = fleet_of(provider.model(protocol), page)
        run = play(fleet)
    assert {1, 4} <= set(levels(fleet, run.packet()))
    assert bodies(run) == received(provider)
    with_summary = next(r for r in range(1, 13) if run.requests(round=r)[0].summary)
    assert 'Read \\"every' in json.dumps(run.request(round=with_summary))


def test_repairs_retries_and_a_fallback_in_one_round(fleet_of):
    script = [Failure("unavailable"), Failure("auth")]
    with Provider(script, unknown=["stream_options"]) as first, Provider(Reader(1, 99)) as spare:
        fallback = [spare.model("anthropic", "spare")]
        run = play(fleet_of(first.model("openai-chat"), page, fallback=fallback))
    assert bodies(run) == received(first, spare)
    attempts = run.requests(round=1)
    outcomes = ["repaired", "failed", "repaired", "failed", "answered"]
    assert [each.outcome for each in attempts] == outcomes
    assert ("overloaded" in attempts[1].error, attempts[4].model) == (True, "anthropic:spare")
    assert run.request(round=1) == spare.requests[0].body


def test_chained_responses_and_a_chain_that_the_server_lost(fleet_of, provider):
    def forget(seen):
        provider.stored = type("Forgetful", (dict,), {"__setitem__": lambda *_: None})()
        return Answer(calls=[wire.Call("page", {"number": 9, "chars": 500})])

    provider.play(Reader(2, 500, then=[forget, Answer("Done")]))
    run = play(fleet_of(provider.model(options={"store": True}), page))
    assert bodies(run) == received(provider)
    assert "previous_response_id" in run.request(round=3)
    assert [each.outcome for each in run.requests(round=4)] == ["repaired", "answered"]
    assert provider.refusals == ["Previous response with id 'resp_3' not found."]
    provider.requests.clear()


def test_a_deploy_a_tool_server_and_forks(fleet_of, provider):
    @tool(effect="read", name="page")
    async def newer(number: int, chars: int, language: str = "en"):
        """Read a page, in any language."""

    provider.play(Reader(2, 300, thinking=50, then=[Answer("Done.")] * 4))
    with ToolServer() as server:
        old = fleet_of(provider.model("anthropic"), page, MCP("shop", url=server.url))
        run = play(old)
        old.close()
    new = fleet_of(provider.model("anthropic"), newer, replaces=old, instructions="Be brief.")
    new.send(run.packet(), "Go on.")
    sent = received(provider)
    assert bodies(run) == sent
    assert ("shop_" in sent[0], "any language" in sent[0], "any language" in sent[3]) == (1, 0, 1)

    fork = run.fork(round=2)
    new.wait(fork.id)
    second = fork.fork(round=3, message="And again.")
    new.wait(second.id)
    assert bodies(second) == sent[:2] + received(provider)[4:]
    new.client.erase(run.id)
    assert f"was copied from {run.id}" in refusal(second.request, round=1)[1]
    assert bodies(second, first=3) == received(provider)[4:]


def test_a_round_stores_no_more_late_in_a_run_or_on_another_worker(fleet_of, provider, protocol):
    @tool(effect="read", name="page")
    async def noise(number: int, chars: int):
        return {"text": os.urandom(chars).hex()}

    reader = Reader(11, 1000, thinking=500)

    def read_and_move(seen):
        if len(provider.requests) % 5 == 0:
            fleet.worker.cache.put = lambda cached: setattr(fleet.worker, "cache", RunCache())
        return reader(seen)

    provider.play(read_and_move)
    fleet = fleet_of(provider.model(protocol), noise)
    run = play(fleet)
    assert max(stored_sizes(run)[1:]) < 700
    assert run.request(round=12) == provider.requests[-1].body


def test_a_repair_in_every_round_stores_no_more_late_in_a_run(fleet_of, provider):
    reader = Reader(8, 500, thinking=200)

    def refuse_thinking(seen):
        if seen.texts("thinking"):
            return Failure("refused", "Invalid `signature` in `thinking` block")
        return reader(seen)

    provider.play(refuse_thinking)
    run = play(fleet_of(provider.model("anthropic"), page))
    assert len(run.requests(round=9)) == 2
    assert max(stored_sizes(run)[1:]) < 700
    assert run.request(round=9, attempt=1) == provider.requests[-2].body
    assert set(provider.refusals) == {"The block is bound to a different conversation."}
    provider.requests.clear()


def test_no_secret_is_shown_and_none_is_newly_stored(fleet_of, provider, monkeypatch):
    @tool(effect="read")
    async def look():
        """Its key is [4fQ9zT7wLm2Xc8Rb."""

    monkeypatch.setenv("SHOP_API_KEY", KEY)
    options = {"extra_body": {"api_key": "gw-77aF02kLq9Zx"}, "extra_headers": {"x-key": KEY}}
    provider.play([Answer(calls=[wire.Call("look")]), Answer("Done.")])
    fleet = fleet_of(provider.model(options=options), look)
    run = play(fleet)
    masked = [
        text.replace(KEY, MASK).replace("gw-77aF02kLq9Zx", MASK) for text in received(provider)
    ]
    assert bodies(run) == masked != received(provider)
    assert KEY[1:] not in fleet.stored_text()


def test_a_log_that_was_edited_shows_no_wrong_body(fleet_of, provider, tmp_path):
    provider.play(Reader(1, 300, then=[Answer("Done."), Answer("Again.")]))
    play(fleet_of(provider.model(), page)).export(file := tmp_path / "run.json")
    file.write_text(file.read_text().replace("End of 1.", "End of 2."))
    fleet = fleet_of(provider.model(), page)
    run = fleet.client.import_run(file)
    assert "fails its checksum" in refusal(run.request, round=2)[1]
    fleet.send(run.packet(), "Go on.")
    assert run.request(round=3) == provider.requests[-1].body


def test_a_round_with_no_request_says_why(fleet_of, provider):
    class Opening:
        def propose(self, run):
            return Ask() if run.rounds else Call("page", number=1, chars=9)

    run = play(fleet_of(Scripted([Say("Done.")]), page, harness=Opening()))
    assert "proposed by the harness" in refusal(run.request, round=1)[1]
    assert "played by a script" in refusal(run.requests, round=2)[1]
    for round in (0, 3, 10**30, "1", True, None):
        assert refusal(run.request, round=round)[0] == "no_such_round"

    meanwhile = []
    provider.play(lambda _: meanwhile.append(refusal(run.request, round=1)) or Answer("Done."))
    fleet = fleet_of(provider.model())
    fleet.wait((run := fleet.client.submit("reader", "Read.")).id)
    assert meanwhile[0][0] == "no_request" and "is waiting for the model" in meanwhile[0][1]
    for attempt in (0, 2, "1"):
        assert refusal(run.request, round=1, attempt=attempt)[0] == "no_such_attempt"
