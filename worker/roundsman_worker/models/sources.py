"""Where a turn comes from: a provider or a script, behind one face for the metered path."""

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Protocol

from pydantic_core import to_jsonable_python

from roundsman.core.model import Model
from roundsman.core.run import Run
from roundsman.core.transcript import Text, ToolCall, Turn, Usage
from roundsman.core.values import encodable
from roundsman.core.view import RunView
from roundsman.scripted import Say, Scripted, parts_of
from roundsman.scrubbing import Scrubber
from roundsman_worker.hands.calling import Raised, Running
from roundsman_worker.hands.results import describe
from roundsman_worker.models import pricing
from roundsman_worker.models.contract import ModelError, OnDelta, Reply, Request

SCRIPTED = "scripted"


class Asker(Protocol):
    async def ask(self, request: Request, on_delta: OnDelta) -> Reply: ...


@dataclass(frozen=True)
class Hosted:
    model: Model

    @property
    def origin(self) -> str:
        return self.model.origin

    @property
    def output_cap(self) -> int:
        assert self.model.max_output_tokens is not None
        return self.model.max_output_tokens

    def rates(self, input_bound: int) -> pricing.Rates:
        return pricing.dearest_rates(self.model, input_bound)

    def cost_micros(self, usage: Usage, service_tier: str | None = None) -> int:
        return pricing.cost_micros(self.model, usage, service_tier)


@dataclass(frozen=True)
class Script:
    scripted: Scripted
    scrubber: Scrubber
    origin = SCRIPTED

    def rates(self, input_bound: int) -> pricing.Rates:
        return pricing.Rates(Decimal(0), Decimal(0))

    def cost_micros(self, usage: Usage, service_tier: str | None = None) -> int:
        return 0

    async def ask(self, run: Run, on_delta: OnDelta) -> Reply:
        try:
            turn = turn_of(await self._step(run), run.rounds + 1, SCRIPTED)
        except Exception as error:
            message = f"the script raised {describe(error, self.scrubber)}"
            raise ModelError("refused", message) from None
        on_delta("text_delta", turn.answer)
        return Reply(turn, Usage())

    async def _step(self, run: Run) -> object:
        steps = self.scripted.steps
        if not callable(steps):
            return steps[run.model_turns] if run.model_turns < len(steps) else []
        ending = await Running(partial(steps, RunView(run))).task
        if isinstance(ending, Raised):
            error = ending.error
            raise error if isinstance(error, Exception) else RuntimeError(error)
        return ending.value


Source = Hosted | Script


def turn_of(step: object, round: int, origin: str) -> Turn:
    """A step that code wrote, as if a model had."""
    parts: list[Text | ToolCall] = []
    for position, part in enumerate(parts_of(step), 1):
        if isinstance(part, Say):
            parts.append(Text(text=encodable(part.text)))
        else:
            written = json.dumps(part.arguments, default=to_jsonable_python)
            parts.append(ToolCall.parse(f"call_{round}_{position}", encodable(part.tool), written))
    return Turn(parts=tuple(parts), origin=origin)
