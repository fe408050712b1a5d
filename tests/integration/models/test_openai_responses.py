import pytest

from roundsman.core.log.transcript import UserText
from tests.integration.models.asking import answered
from tests.support.provider import Answer, Call, Failure, Provider, Raw

LOOK_UP = Answer("Looking.", "It needs a look-up.", [Call("find", {"order": 7})])
GO_ON = UserText(text="Go on.")
CHAINED = {"options": {"store": True}}
WORDS = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hi"}]}


def ending(*output, status="completed", **more):
    usage = {"input_tokens": 10, "output_tokens": 20}
    response = {"id": "resp_0", "status": status, "output": output, "usage": usage, **more}
    kind = status if status in ("failed", "incomplete") else "completed"
    return Raw([{"type": f"response.{kind}", "response": response}])


def three_rounds(ask, provider, between=lambda: None, **terms):
    """Returns whether each request went on from an id."""
    provider.play(lambda seen: LOOK_UP)
    history = []
    for _ in range(3):
        history += answered(ask(provider.model(**terms), *history).turn)
        between()
    assert provider.requests[-1].texts("thinking") == [LOOK_UP.thinking] * 2
    return ["previous_response_id" in seen.body for seen in provider.requests]


def test_only_the_news_is_sent(ask, provider):
    assert three_rounds(ask, provider, **CHAINED) == [False, True, True]
    last = provider.requests[-1]
    assert [item["type"] for item in last.body["input"]] == ["function_call_output"]
    assert (last.instructions, last.tools) == ("Be brief.", ["find"])


def test_a_lost_id_costs_one_resend(ask, provider):
    chained = three_rounds(ask, provider, provider.stored.clear, **CHAINED)
    assert chained == [False, True, False, True, False]


def test_a_server_that_lacks_ids_is_asked_only_once(ask):
    with Provider(stateless=True) as provider:
        assert three_rounds(ask, provider, **CHAINED) == [False, True, False, False]


def test_by_default_the_server_is_told_to_store_nothing(ask, provider):
    assert three_rounds(ask, provider) == [False] * 3
    assert [seen.body["store"] for seen in provider.requests] == [False] * 3


def test_nothing_is_chained_if_the_server_declines_to_store(ask, provider):
    provider.play([ending(WORDS, store=False)])
    assert ask(provider.model(**CHAINED)).turn.response_id is None


def test_a_chained_history_goes_on_unchained(ask, provider):
    provider.play([LOOK_UP, Answer("Hi")])
    turn = ask(provider.model(**CHAINED)).turn
    provider.stored.clear()
    assert turn.response_id and ask(provider.model(), *answered(turn)).turn.answer == "Hi"
    assert (provider.refusals, provider.requests[1].texts("thinking")) == ([], [LOOK_UP.thinking])


def test_only_the_last_turn_is_gone_on_from(ask, provider):
    provider.play(lambda seen: Answer("Hi"))
    model = provider.model(**CHAINED)
    turn = ask(model).turn
    ask(model, turn, GO_ON, turn.model_copy(update={"response_id": None}), GO_ON)
    assert "previous_response_id" not in provider.requests[1].body


def test_commentary_is_no_answer_and_keeps_its_phase(ask, provider):
    provider.play([LOOK_UP, Answer("Hi")])
    model = provider.model()
    turn = ask(model).turn
    ask(model, *answered(turn))
    assert turn.answer == ""
    assert provider.requests[1].body["input"][2]["phase"] == "commentary"


def test_unreadable_reasoning_is_dropped_with_the_ids_tied_to_it(ask, provider):
    provider.play([LOOK_UP, Answer("Hi")])
    turn = ask(provider.model()).turn
    turn.parts[0].native["encrypted_content"] = "from another account"
    assert ask(provider.model(), *answered(turn)).turn.answer == "Hi"
    assert len(provider.refusals) == 1
    assert provider.requests[-1].texts("thinking") == []


def test_a_resend_is_made_only_once(ask, provider):
    provider.play(lambda seen: Failure("refused", code="invalid_encrypted_content"))
    assert ask.failing(provider.model()).kind == "refused"
    assert len(provider.requests) == 2


def test_reasoning_goes_back_in_its_own_pieces(ask, provider):
    reasoning = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": text} for text in ("One\n\nmore", "Two")],
        "content": [{"type": "reasoning_text", "text": "Three"}],
    }
    provider.play([ending(reasoning, WORDS, store=False)])
    ask.failing(provider.model(), ask(provider.model()).turn, GO_ON)
    assert provider.requests[1].body["input"][1] == reasoning


def test_reasoning_that_is_only_an_id_stays_behind(ask, provider):
    pointer = {"type": "reasoning", "id": "rs_1", "summary": []}
    provider.play([ending(pointer, WORDS, store=False), Answer("Ok")])
    ask(provider.model(), ask(provider.model()).turn, GO_ON)
    assert not any("id" in item for item in provider.requests[1].body["input"])


@pytest.mark.parametrize(
    ("arguments", "cap", "more", "finish"),
    [
        ('{"ord', 20, {}, "cut"),
        ("", 20, {}, "cut"),
        ('{"ord', 20, {"incomplete_details": None}, "cut"),
        ("{}", 20, {"incomplete_details": None}, "whole"),
        ('{"ord', 21, {}, "whole"),
    ],
)
def test_a_call_that_met_the_cap_is_cut_whatever_the_status(
    ask, provider, arguments, cap, more, finish
):
    call = {"type": "function_call", "call_id": "a", "name": "find", "arguments": arguments}
    provider.play([ending(call, **more)])
    assert ask(provider.model(), cap=cap).turn.finish == finish


def test_a_refusal_in_a_completed_response_is_refused(ask, provider):
    provider.play([ending(WORDS | {"content": [{"type": "refusal", "refusal": "No."}]})])
    turn = ask(provider.model()).turn
    assert (turn.finish, turn.answer) == ("refused", "No.")


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        ("failed", "server_error", "unavailable"),
        ("failed", "invalid_prompt", "refused"),
        ("cancelled", None, "unavailable"),
    ],
)
def test_a_failed_response_keeps_its_usage(ask, provider, status, code, kind):
    provider.play([ending(status=status, error=code and {"code": code, "message": "No."})])
    error = ask.failing(provider.model())
    assert (error.kind, error.billed, error.usage.output_tokens) == (kind, True, 20)
