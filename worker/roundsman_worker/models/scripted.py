"""The provider behind `Scripted`. Its calls take the same path as any other model's."""

import asyncio
import json
from dataclasses import dataclass
from functools import partial

from pydantic_core import to_jsonable_python

from roundsman.authoring.scripted import Say, Scripted, parts_of
from roundsman.core.log.transcript import Text, ToolCall, Turn, Usage
from roundsman.core.model import SCRIPT, SCRIPTED
from roundsman.core.values import encodable
from roundsman_worker.models.interface import ModelError, OnDelta, Reply, Request
from roundsman_worker.scope import RunScope
from roundsman_worker.tools.calling import Raised, UserCall
from roundsman_worker.tools.failures import describe

_WRITER = json.JSONEncoder(default=to_jsonable_python)


@dataclass(frozen=True)
class ScriptedProvider:
    scope: RunScope

    async def ask(self, request: Request, on_delta: OnDelta) -> Reply:
        try:
            turn = turn_of(await self._next_step(), self.scope.run.rounds + 1, SCRIPTED)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # `sys.exit()` too
            why = describe(error, self.scope.scrubber)
            raise ModelError("refused", f"the script raised {why}") from None
        on_delta("text_delta", turn.answer)
        return Reply(turn, Usage())

    async def _next_step(self) -> object:
        run = self.scope.run
        script = self.scope.agent.declared.model_named(run.job.model)
        taken = run.conversation.model_turns
        assert isinstance(script, Scripted)
        if not callable(script.steps):
            return script.steps[taken] if taken < len(script.steps) else []
        call = UserCall(partial(script.steps, self.scope.view()))
        try:
            result = await call.wait(SCRIPT.timeout_s)
        finally:
            call.task.cancel()
        assert result is not None
        if isinstance(result, Raised) and isinstance(result.error, asyncio.CancelledError):
            raise RuntimeError("CancelledError")  # the script's, not a cancel of the round
        return result.unwrap()


def turn_of(step: object, round: int, origin: str) -> Turn:
    """Convert a step of a script, or a harness's proposal, to a model's turn."""
    parts: list[Text | ToolCall] = []
    for position, part in enumerate(parts_of(step), 1):
        if isinstance(part, Say):
            parts.append(Text(text=encodable(part.text)))
        else:
            written = _WRITER.encode(part.arguments)
            parts.append(ToolCall.parse(f"call_{round}_{position}", encodable(part.tool), written))
    return Turn(parts=tuple(parts), origin=origin)
