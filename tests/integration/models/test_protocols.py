"""What holds on all three protocols."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roundsman.core.log.transcript import (
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
    UserText,
)
from tests.integration.models.asking import answered
from tests.support.provider import PROTOCOLS, Answer, Call, Said, Tokens

LOOK_UP = Answer("Looking.", "It needs a look-up.", [Call("find", {"order": n}) for n in (7, 8)])


def test_a_reply_streams_and_keeps_its_order(ask, provider, protocol):
    provider.play([LOOK_UP])
    model = provider.model(protocol)
    turn = ask(model).turn
    assert [part.kind for part in turn.parts] == ["thinking", "text", "call", "call"]
    assert [call.arguments for call in turn.calls] == [{"order": 7}, {"order": 8}]
    assert (turn.finish, turn.origin) == ("whole", model.origin)
    assert (ask.shown("thinking"), ask.shown("text_delta")) == (LOOK_UP.thinking, LOOK_UP.text)
    assert "look-up" not in str([part.native for part in turn.parts])
    [seen] = provider.requests
    assert (seen.instructions, seen.tools, seen.max_output_tokens) == ("Be brief.", ["find"], 500)


def test_events_that_arrive_together_are_read_as_they_would_be_apart(ask, provider, protocol):
    provider.play([LOOK_UP, replace(LOOK_UP, gap_s=0.005)])
    together, shown_together = ask(provider.model(protocol)), ask.deltas.copy()
    ask.deltas.clear()
    apart = ask(provider.model(protocol))

    def said(reply):
        parts = reply.turn.parts
        return [part.model_dump(exclude={"id", "native"}) for part in parts], reply.usage

    assert said(together) == said(apart)
    assert "".join(text for _, text in shown_together) == "".join(text for _, text in ask.deltas)
    assert len(ask.deltas) > 2


@pytest.mark.parametrize("second", PROTOCOLS)
def test_a_history_moves_between_protocols_and_thinking_only_goes_home(
    ask, provider, protocol, second
):
    provider.play([LOOK_UP, Answer("Shipped.")])
    turn = ask(provider.model(protocol)).turn
    turn = Turn.model_validate_json(turn.model_dump_json()).model_copy(update={"response_id": None})
    assert ask(provider.model(second), *answered(turn)).turn.answer == "Shipped."
    history = provider.requests[1].history
    ids = [said.id for said in history if said.kind == "call"]
    assert history[1:] == [
        *[Said("thinking", LOOK_UP.thinking)] * (protocol == second),
        Said("assistant", "Looking."),
        *(
            Said("call", id=id, name="find", arguments=c.arguments)
            for id, c in zip(ids, turn.calls, strict=True)
        ),
        *(Said("result", "shipped", id) for id in ids),
    ]


def test_another_model_on_the_same_protocol_gets_no_thinking(ask, provider, protocol):
    provider.play([LOOK_UP, Answer("Shipped.")])
    turn = ask(provider.model(protocol)).turn
    ask(provider.model(protocol, "other"), *answered(turn))
    assert provider.requests[1].texts("thinking") == []


def chaining(provider, protocol):
    return provider.model(protocol, options={"store": True} if protocol == "openai" else {})


@pytest.mark.parametrize("finish", ["cut", "refused"])
@pytest.mark.parametrize("text", ["", "Well"])
def test_an_unfinished_turn_has_no_calls_and_can_be_sent_back(
    ask, provider, protocol, finish, text
):
    provider.play([Answer(text, "Hmm.", LOOK_UP.calls, finish=finish), Answer("Done.")])
    model = chaining(provider, protocol)
    turn = ask(model).turn
    assert (turn.finish, turn.response_id) == (finish, None)
    assert [part.kind for part in turn.parts] == (["thinking", "text"] if text else [])
    assert ask(model, turn, UserText(text="Go on.")).turn.answer == "Done."


def test_a_turn_of_thinking_alone_is_not_sent_back(ask, provider, protocol):
    provider.play([Answer(thinking="Hmm."), Answer("Done.")])
    model = provider.model(protocol)
    ask(model, ask(model).turn, UserText(text="Go on."))
    assert {said.kind for said in provider.requests[1].history} == {"user"}


def test_broken_arguments_never_go_back(ask, provider, protocol):
    provider.play([Answer(calls=[Call("find", '{"order": ')]), Answer("Sorry.")])
    model = chaining(provider, protocol)
    turn = ask(model).turn
    assert turn.calls[0].fault
    assert turn.response_id is None
    assert ask(model, *answered(turn)).turn.answer == "Sorry."


@pytest.mark.parametrize("call", [Call("find", id="call_0"), Call("find", id=""), Call("a.b c")])
def test_a_server_that_makes_bad_calls_gets_good_ones_back(ask, provider, protocol, call):
    provider.play(lambda seen: Answer(calls=[call]))
    history = []
    for _ in range(4):
        history += answered(ask(provider.model(protocol), *history).turn)
    assert provider.refusals == []
    assert provider.requests[-1].texts("result") == ["shipped"] * 3


def test_usage_counts_cached_tokens_as_input(ask, provider, protocol):
    provider.play([Answer("Hi", usage=Tokens(100, 9, 60, 30)), Answer("Hi", usage=None)])
    expected = Usage(input_tokens=100, output_tokens=9, cache_read_tokens=60, cache_write_tokens=30)
    assert ask(provider.model(protocol)).usage == expected
    assert ask(provider.model(protocol)).usage is None


def test_surrogates_are_joined_or_replaced(ask, provider, protocol):
    text = "abc\ud83d\ude00 \ud800!"  # The pair straddles two chunks.
    provider.play([Answer(text, calls=[Call("f\ud800", {"a": "\udc00"}, "\ud800")]), Answer("Ok")])
    model = provider.model(protocol)
    turn = ask(model).turn
    assert turn.parts[0].text == ask.shown("text_delta") == "abc😀 \ufffd!"
    assert Turn.model_validate_json(turn.model_dump_json()) == turn
    assert ask(model, *answered(turn), instructions="\ud800").turn.answer == "Ok"


def test_empty_fields_are_left_out(ask, provider, protocol):
    provider.play([Answer("Hi")])
    ask(provider.model(protocol), instructions="", tools=())
    assert not provider.requests[0].body.keys() & {"tools", "instructions", "system"}


def test_a_failed_result_is_marked(ask, provider, protocol):
    provider.play([Answer("Hi")])
    turn = Turn(parts=(ToolCall(id="a", name="find", arguments={}),))
    ask(provider.model(protocol), turn, ToolResult(call_id="a", text="gone", is_error=True))
    mark = "'is_error': True" if protocol == "anthropic" else "Error: gone"
    assert mark in str(provider.requests[0].body)


def test_options_reach_the_request_but_cannot_lift_the_cap(ask, provider, protocol):
    provider.play([Answer("Hi")])
    options = {
        "metadata": {"team": "a"},
        "extra_body": {"seed": 0, "max_tokens": 9999, "max_output_tokens": 9999},
        "extra_headers": {"X-Team": "a"},
        "extra_query": {"version": "2"},
    }
    ask(provider.model(protocol, options=options))
    [seen] = provider.requests
    assert (seen.body["metadata"], seen.body["seed"]) == ({"team": "a"}, 0)
    assert (seen.headers["x-team"], seen.query, seen.max_output_tokens) == ("a", "version=2", 500)


texts = st.sampled_from(["", " \n", "words", "é😀"])
calls = st.builds(
    ToolCall,
    id=st.sampled_from(["", "call_0", "call_1", "x" * 41, "x" * 65, "fn.find:0", "é", "a\n"]),
    name=st.sampled_from(["find", "", "multi_tool_use.parallel", "n" * 65, "é"]),
    arguments=st.just({"order": 7}),
)
parts = st.builds(Text, text=texts) | st.builds(Thinking, text=texts) | calls
turns = st.builds(Turn, parts=st.lists(parts, max_size=4).map(tuple), origin=st.just("elsewhere"))


@st.composite
def rounds(draw):
    turn = draw(turns)
    results = [
        ToolResult(call_id=call.id, text=draw(texts), is_error=draw(st.booleans()))
        for call in turn.calls
    ]
    return [turn, *results, *draw(st.lists(st.builds(UserText, text=texts), max_size=2))]


@settings(
    derandomize=True,
    max_examples=40,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(earlier=st.lists(rounds(), max_size=4), last=rounds())
def test_any_history_is_valid_and_its_prefix_is_stable(ask, provider, protocol, earlier, last):
    provider.play(lambda seen: Answer("Ok"))
    history = [message for messages in earlier for message in messages]
    ask(provider.model(protocol), *history)
    ask(provider.model(protocol), *history, *last)
    before, after = (seen.history for seen in provider.requests[-2:])
    *whole, end = before  # on Chat Completions, a user's next message is joined to the last
    assert after[: len(whole)] == whole and after[len(whole)].text.startswith(end.text)
    ids = {kind: [said.id for said in after if said.kind == kind] for kind in ("call", "result")}
    assert ids["call"] == ids["result"]
    assert len(ids["call"]) == sum(isinstance(m, ToolResult) for m in [*history, *last])


def test_a_slow_reply_arrives_whole_and_its_connection_is_used_again(ask, provider, protocol):
    provider.play([Answer("Hi"), Answer("Word " * 8, gap_s=0.04), Answer("Bye")])
    answers = [ask(provider.model(protocol)).turn.answer for _ in range(3)]
    assert answers == ["Hi", "Word " * 8, "Bye"]
    assert provider.requests[1].client_port == provider.requests[2].client_port
