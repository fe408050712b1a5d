"""Cache marks and keys, and servers that know nothing of them."""

import json

import pytest

from tests.integration.models.asking import answered
from tests.support.provider import Answer, Call, Failure

MARK = {"type": "ephemeral"}


def field_of(protocol):
    return "cache_control" if protocol == "anthropic" else "prompt_cache_key"


def hinted(provider):
    return [field_of(seen.protocol) in json.dumps(seen.body) for seen in provider.requests]


@pytest.mark.parametrize("protocol", ["openai", "openai-chat"])
def test_openai_is_given_the_key(ask, provider, protocol):
    provider.play([Answer("Hi")])
    ask(provider.model(protocol), key="k1")
    assert provider.requests[0].body["prompt_cache_key"] == "k1"


def test_anthropic_has_marks_on_the_instructions_and_the_ends_of_two_requests(ask, provider):
    provider.play(lambda seen: Answer(thinking="Hmm", calls=[Call("find"), Call("find")]))
    history = []
    for _ in range(4):
        history += answered(ask(provider.model("anthropic"), *history, key="k1").turn)
    body = provider.requests[-1].body
    marked = [
        (position, index)
        for position, message in enumerate(body["messages"])
        for index, block in enumerate(message["content"])
        if block.get("cache_control") == MARK
    ]
    assert (marked, body["system"][0]["cache_control"]) == ([(4, 1), (6, 1)], MARK)
    assert provider.refusals == []


def test_without_a_key_nothing_is_cached(ask, provider, protocol):
    provider.play([Answer("Hi")])
    ask(provider.model(protocol))
    assert hinted(provider) == [False]


def test_a_server_that_refuses_the_field_is_not_sent_it_again(ask, provider, protocol):
    provider.unknown = [field_of(protocol)]
    provider.play([Answer("One"), Answer("Two")])
    answers = [ask(provider.model(protocol), key="k1").turn.answer for _ in range(2)]
    assert (answers, hinted(provider)) == (["One", "Two"], [True, False, False])


def test_a_refusal_that_names_no_field_costs_no_later_request_its_cache(ask, provider, protocol):
    provider.play([Failure("refused", "Unknown field in the body."), Answer("One"), Answer("Two")])
    answers = [ask(provider.model(protocol), key="k1").turn.answer for _ in range(2)]
    assert (answers, hinted(provider)) == (["One", "Two"], [True, False, True])


def test_an_option_of_none_turns_it_off(ask, provider, protocol):
    provider.play([Answer("Hi")])
    ask(provider.model(protocol, options={field_of(protocol): None}), key="k1")
    assert hinted(provider) == [False]


def test_a_users_own_mark_is_the_only_one(ask, provider):
    provider.play([Answer("Hi")])
    ask(provider.model("anthropic", options={"cache_control": MARK | {"ttl": "1h"}}), key="k1")
    assert json.dumps(provider.requests[0].body).count("cache_control") == 1
