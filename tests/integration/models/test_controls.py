"""A framework's settings reach the model, and none of them can fail a call."""

import pytest
from pydantic import BaseModel, Field

from roundsman.core.log.transcript import Controls, Text, ToolCall, Turn
from roundsman.core.model import Model
from roundsman_worker.models.adapters import ADAPTERS
from roundsman_worker.models.interface import Request
from roundsman_worker.models.schemas.output import closed
from tests.integration.models.asking import FIND, QUESTION, answered
from tests.support.provider import Answer, Failure

REFUND = FIND.model_copy(update={"name": "refund"})
CALLED = answered(Turn(parts=(Text(text="Let me see."), ToolCall.parse("c1", "find", "{}"))))
SCHEMA = {
    "type": "object",
    "required": ["ok"],
    "properties": {"ok": {"type": "boolean"}},
    "additionalProperties": False,
}
STRICT = {"name": "reply", "schema": SCHEMA, "strict": True}
FORMATS = {
    "openai": {"text": {"format": {"type": "json_schema", **STRICT}}},
    "openai-chat": {"response_format": {"type": "json_schema", "json_schema": STRICT}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
}
EVERYTHING = Controls(
    tool_choice="required", parallel_calls=False, temperature=0, top_p=0.5, stop=("END", "\n")
)


@pytest.fixture
def added(provider, ask):
    """What the controls change in the request that is answered."""

    def added(model, controls, *refusals, **terms):
        provider.play([Answer("Done"), *refusals, Answer("Done")])
        ask(model, **terms)
        plain = provider.requests[-1].body
        ask(model, controls=controls, **terms)
        assert provider.refusals == []
        body = provider.requests[-1].body
        return {name: body.get(name) for name in plain | body if body.get(name) != plain.get(name)}

    return added


def test_each_protocol_is_sent_the_controls_that_it_has(provider, added, protocol):
    common = {"tool_choice": "required", "parallel_tool_calls": False}
    common |= {"temperature": 0, "top_p": 0.5}
    expected = {
        "openai": common,
        "openai-chat": common | {"stop": ["END", "\n"]},
        "anthropic": {
            "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            "stop_sequences": ["END"],
        },
    }
    assert added(provider.model(protocol), EVERYTHING) == expected[protocol]
    assert added(provider.model(protocol), Controls()) == {}


def test_controls_of_tools_are_not_sent_without_tools(provider, added, protocol):
    controls = Controls(tool_choice="required", tool="find", parallel_calls=False)
    assert added(provider.model(protocol), controls, tools=()) == {}


def test_one_tool_can_be_required(provider, added, protocol):
    controls = Controls(tool_choice="required", tool="refund")
    choice = added(provider.model(protocol), controls, tools=(FIND, REFUND))["tool_choice"]
    if protocol == "anthropic":
        assert choice == {"type": "tool", "name": "refund"}
    else:
        assert (choice, provider.requests[-1].tools) == ("required", ["refund"])


def test_no_call_is_forced_on_a_claude_that_thinks(provider, added):
    model = provider.model("anthropic", options={"thinking": {"type": "adaptive"}})
    assert added(model, Controls(tool_choice="required", tool="find")) == {}


def test_a_schema_is_sent_unless_it_would_rule_out_calls(provider, added, protocol):
    model, controls = provider.model(protocol), Controls(output_schema=SCHEMA)
    assert added(model, controls, tools=()) == FORMATS[protocol]
    assert added(model, controls) == {}
    at_vendor = Request(Model(f"{protocol}:any"), "", [QUESTION], [FIND], 500, controls=controls)
    assert FORMATS[protocol].items() <= ADAPTERS[protocol](at_vendor, print, {}).body().items()


def test_a_schema_is_closed_only_if_every_answer_still_fits():
    class Line(BaseModel):
        count: int = Field(ge=1)
        note: str | None = None

    class Order(BaseModel):
        lines: list[Line]

    class Totals(BaseModel):
        by_name: dict[str, int]

    line = closed(Order.model_json_schema())["$defs"]["Line"]
    assert line["additionalProperties"] is False
    assert line["properties"]["count"] == {"title": "Count", "type": "integer"}
    assert closed(Order.model_json_schema(), all_required=True) is None
    assert closed(Totals.model_json_schema()) is None


def test_options_come_first(provider, added):
    options = {"temperature": 1, "top_p": None, "tool_choice": "auto", "text": {"verbosity": "low"}}
    model = provider.model("openai", options=options)
    controls = Controls(temperature=0, top_p=0.5, tool_choice="required", tool="refund")
    assert added(model, controls, tools=(FIND, REFUND)) == {}
    text = added(model, Controls(output_schema=SCHEMA, tool_choice="none"))["text"]
    assert text == FORMATS["openai"]["text"] | {"verbosity": "low"}


@pytest.mark.parametrize(
    "field", ["temperature", "top_p", "stop", "tool_choice", "parallel_tool_calls"]
)
def test_an_unsupported_control_is_dropped_alone_and_remembered(provider, ask, field):
    provider.play(lambda seen: Answer("Done"))
    provider.unknown = [field]
    for _ in range(2):
        ask(provider.model("openai-chat"), controls=EVERYTHING)
    refused, repaired, later = (seen.body for seen in provider.requests)
    assert refused.keys() - repaired.keys() == {field}
    assert later == repaired


def test_one_agents_odd_value_does_not_cost_another_its_own(provider, ask):
    provider.play(lambda seen: Answer("Done"))
    for temperature in (9, 1):
        ask(provider.model(), controls=Controls(temperature=temperature))
    assert [seen.body.get("temperature") for seen in provider.requests] == [9, None, 1]


def test_a_refusal_that_names_no_control_drops_them_all(provider, added, protocol):
    assert added(provider.model(protocol), EVERYTHING, Failure("refused", "Bad request.")) == {}


def test_a_refusal_with_another_cause_is_raised_and_no_request_is_repeated(provider, ask, protocol):
    provider.play(lambda seen: Failure("refused", "Not at this temperature, and do not stop."))
    assert ask.failing(provider.model(protocol), controls=EVERYTHING).kind == "refused"
    bodies = [str(seen.body) for seen in provider.requests]
    assert len(bodies) == len(set(bodies))


@pytest.mark.parametrize(("choice", "tools"), [("required", ["refund"]), ("none", [])])
def test_a_refused_choice_is_made_by_the_tools_on_offer(provider, added, protocol, choice, tools):
    refusal = Failure("refused", "This model does not support tool_choice.")
    controls = Controls(tool_choice=choice, tool="refund")
    changed = added(provider.model(protocol), controls, refusal, tools=(FIND, REFUND))
    assert (list(changed), provider.requests[-1].tools) == (["tools"], tools)


@pytest.mark.parametrize("tools", [(), (REFUND,)])
def test_calls_of_tools_that_are_no_longer_offered_are_sent(provider, ask, protocol, tools):
    provider.play([Answer("Done")])
    ask(provider.model(protocol), *CALLED, tools=tools)
    assert provider.requests[-1].texts("result") == ["shipped"]


def test_a_server_that_takes_calls_only_with_tools_is_told_them_in_words(provider, ask, protocol):
    refusal = Failure("refused", "The toolConfig field must be defined when using toolUse.")
    provider.play([refusal, Answer("Done"), Answer("Done")])
    ask(provider.model(protocol), *CALLED, tools=())
    assert [said.text for said in provider.requests[-1].history[1:]] == [
        f"Let me see.\n[Call {(id := provider.requests[0].history[-1].id)}: find {{}}]",
        f"[The result of the call {id}]\nshipped",
    ]
    ask(provider.model(protocol), *CALLED)
    assert provider.requests[-1].texts("result") == ["shipped"]
