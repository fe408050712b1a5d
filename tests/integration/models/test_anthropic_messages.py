import pytest

from tests.integration.models.asking import answered
from tests.support.provider import Answer, Call, Failure, Raw
from tests.support.provider_rules import seal

CALL = {"type": "tool_use", "id": "a", "name": "find", "input": {"order": 7}}


def message(*blocks, reason="tool_use"):
    usage = {"input_tokens": 10, "output_tokens": 1, "service_tier": "priority"}
    return Raw(
        [
            {"type": "message_start", "message": {"usage": usage}},
            *(
                {"type": "content_block_start", "index": index, "content_block": block}
                for index, block in enumerate(blocks)
            ),
            {
                "type": "message_delta",
                "delta": {"stop_reason": reason},
                "usage": {"output_tokens": 9},
            },
            {"type": "message_stop"},
        ]
    )


@pytest.fixture
def model(provider):
    return provider.model("anthropic")


def test_every_kind_of_thinking_goes_back_unchanged(ask, provider, model):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": seal("")},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Looking."},
        {"type": "thinking", "thinking": " Hmm\n", "signature": seal(" Hmm\n")},
        CALL,
    ]
    provider.play([message(*blocks), Answer("Hi")])
    reply = ask(model)
    ask(model, *answered(reply.turn))
    assert provider.requests[1].body["messages"][1]["content"] == blocks
    assert reply.service_tier == "priority"


def test_thinking_bound_to_another_conversation_is_dropped(ask, provider, model):
    bound = Failure("refused", "The `thinking` block is bound to a different conversation.")
    provider.play([Answer(thinking="Hmm", calls=[Call("find")]), bound, Answer("Hi")])
    assert ask(model, *answered(ask(model).turn)).turn.answer == "Hi"
    assert [seen.texts("thinking") for seen in provider.requests] == [[], ["Hmm"], []]


@pytest.mark.parametrize("reason", ["model_context_window_exceeded", "pause_turn", "something_new"])
def test_other_stops_are_cut(ask, provider, model, reason):
    provider.play([message(CALL, reason=reason)])
    turn = ask(model).turn
    assert (turn.finish, turn.calls) == ("cut", [])


def test_a_reply_that_failed_its_schema_is_discarded_and_billed(ask, provider, model):
    provider.play([message(CALL, reason="schema_enforcement_failed")])
    error = ask.failing(model)
    assert (error.kind, error.billed, error.usage.output_tokens) == ("unavailable", True, 9)
