"""A priced model on a stage: it takes its time, and keeps a record of each request."""

import asyncio

from roundsman import Agent, Model, Price
from roundsman.core.log.transcript import Text, ToolCall, Turn, Usage
from roundsman_worker.models.interface import Reply
from tests.simulation.timeline import here

USD_A_TOKEN = 0.001


def priced(name="writer", *tools, holds_usd, **terms):
    """Only its output costs, so a call holds exactly that much."""
    model = Model(
        "openai-chat:priced",
        base_url="https://models.invalid/v1",
        price=Price(input=0, output=USD_A_TOKEN * 1e6),
        context_window=100_000,
        max_output_tokens=round(holds_usd / USD_A_TOKEN),
        **terms,
    )
    return Agent(name, model=model, tools=tools)


class Biller:
    """Calls each of the agent's tools in its first reply."""

    def __init__(self, usd, seconds=1):
        self.times, self.billed_usd = [], 0
        self._tokens, self._seconds = round(usd / USD_A_TOKEN), seconds

    async def ask(self, request, on_delta):
        tokens = min(self._tokens, request.max_output_tokens)
        self.times.append(here().time())
        self.billed_usd += tokens * USD_A_TOKEN
        await asyncio.sleep(self._seconds)
        tools = request.tools if len(request.messages) == 1 else []
        calls = [ToolCall(id=each.name, name=each.name, arguments={}) for each in tools]
        turn = Turn(parts=(Text(text="Done."), *calls), origin=request.model.origin)
        return Reply(turn, Usage(input_tokens=10, output_tokens=tokens))

    def most_within(self, seconds):
        return max(sum(at <= other < at + seconds for other in self.times) for at in self.times)
