"""Lets a plain test ask a model."""

import pytest

from roundsman.core.log.transcript import ToolDefinition, ToolResult, UserText
from roundsman_worker.models.interface import ModelError, Request

QUESTION = UserText(text="Where is order 7?")
FIND = ToolDefinition(
    name="find",
    description="Look up an order.",
    parameters={"type": "object", "properties": {"order": {"type": "integer"}}},
)


def answered(turn):
    """The turn, and a result for each of its calls."""
    return [turn, *(ToolResult(call_id=call.id, text="shipped") for call in turn.calls)]


class ModelCaller:
    def __init__(self, runner, providers):
        self.run = runner.run
        self.providers = providers
        self.deltas = []

    def start(
        self, model, *later, instructions="Be brief.", tools=(FIND,), cap=500, key=None, **more
    ):
        """Ask `QUESTION`, followed by the later messages."""
        request = Request(model, instructions, [QUESTION, *later], tools, cap, key, **more)
        return self.providers.ask(request, lambda *delta: self.deltas.append(delta))

    def __call__(self, model, *later, **terms):
        return self.run(self.start(model, *later, **terms))

    def failing(self, model, *later, **terms):
        with pytest.raises(ModelError) as raised:
            self(model, *later, **terms)
        return raised.value

    def shown(self, kind):
        return "".join(text for shown_as, text in self.deltas if shown_as == kind)
