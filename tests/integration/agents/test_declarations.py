from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from roundsman import Agent, Call, Limits, Say, Scripted, SetupError, ToolContext, tool
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import spy

read = tool(effect="read")


def test_the_schema_comes_from_annotations_and_the_docstring():
    @read
    def find(
        ctx: ToolContext,
        text: str,
        kind: Literal["open", "shut"] = "open",
        most: Annotated[int, Field(ge=1)] = 5,
        page: int = Field(1, description="From one."),
    ):
        """Find tickets.

        Args:
            text: Words to look for.
        """

    assert (find.definition.name, find.definition.description) == ("find", "Find tickets.")
    assert find.definition.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["text"],
        "properties": {
            "text": {"type": "string", "description": "Words to look for."},
            "kind": {"type": "string", "enum": ["open", "shut"], "default": "open"},
            "most": {"type": "integer", "minimum": 1, "default": 5},
            "page": {"type": "integer", "description": "From one.", "default": 1},
        },
    }


def test_arguments_arrive_as_the_annotated_types(play):
    class Line(BaseModel):
        sku: str
        due: date

    @read
    def weekday(lines: list[Line]):
        return lines[0].due.isoweekday()

    packet = play([Call("weekday", lines=[{"sku": "a", "due": "2026-10-01"}])], weekday)
    assert packet.actions[0].result == 4


def test_parameters_may_have_names_that_pydantic_or_roundsman_use(play):
    @tool(effect="read", approval=lambda hook: False)
    def odd(tool: int, schema: int, model_config: int, _hidden: int, hook: int):
        return tool + schema + model_config + _hidden + hook

    call = Call("odd", tool=1, schema=2, model_config=3, _hidden=4, hook=5)
    assert play([call], odd).actions[0].result == 15


def test_a_return_type_that_only_the_type_checker_knows_is_no_obstacle():
    @read
    def table(name: str) -> "DataFrame": ...  # noqa: F821

    assert list(table.definition.parameters["properties"]) == ["name"]


def test_a_bound_method_can_be_a_tool_and_a_tool_can_still_be_called(play):
    class Till:
        def double(self, n: int):
            return 2 * n

    double = read(Till().double)
    assert play([Call("double", n=2)], double).actions[0].result == double(2) == 4


def plain(n: int): ...
def bare(n): ...
def starred(*numbers: int): ...
def opaque(fleet: TestFleet): ...
def yields(n: int):
    yield n


@pytest.mark.parametrize(
    "declare, function, message",
    [
        (tool, plain, "plain needs an effect"),
        (tool(), plain, "plain needs an effect"),
        (tool(effect="write"), plain, "plain needs an effect"),
        (read, bare, "bare: the parameter n .* type annotation"),
        (read, starred, "starred: the parameter numbers"),
        (read, opaque, "opaque has an annotation with no JSON form"),
        (read, yields, "yields must return its result"),
        (read, lambda: 1, "name"),
        (tool(effect="read", timeout_s=0), plain, "plain: timeout_s"),
        (tool(effect="read", retries=-1), plain, "plain: retries"),
        (tool(effect="read", cost_usd=float("nan")), plain, "plain: cost_usd"),
        (tool(effect="read", approval="no"), plain, "plain: approval"),
        (tool(effect="read", approval=lambda usd: True), plain, "approval is called with .*usd"),
        (tool(effect="unsafe", reconcile=lambda n: None), plain, r"called with \(ctx, n\)"),
    ],
)
def test_a_mistake_in_a_tool_is_named_at_once(declare, function, message):
    with pytest.raises(SetupError, match=message):
        declare(function)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"name": "two words"}, "its name must be"),
        ({"model": "gpt"}, "write one of openai:NAME"),
        ({"tools": [plain]}, "plain is not a tool"),
        ({"tools": spy("read")}, "tools must be a list"),
        ({"tools": [spy("read"), spy("unsafe")]}, "two tools are named work"),
        ({"limits": {"max_rounds": 3}}, "limits must be a Limits"),
        ({"done_when": True}, "done_when must be a function"),
        ({"fallback": "openai:other"}, "fallback must be a list"),
        ({"output": TestFleet}, "output must be a type with a JSON schema"),
        ({"model": "openai-chat:unheard-of"}, r"price=Price\("),
    ],
)
def test_a_mistake_in_an_agent_is_named_before_any_job(settings, message):
    with pytest.raises(SetupError, match=message):
        TestFleet(Agent(**{"name": "clerk", "model": Scripted([])} | settings))


@pytest.mark.parametrize("limit", [{"max_round": 3}, {"max_rounds": 0}, {"max_cost_usd": -1}])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        Limits(**limit)


def test_a_script_takes_only_calls_and_answers():
    with pytest.raises(SetupError, match="a Call or a Say, not str"):
        Scripted([Say("One"), "Two"])
