"""Turns that code writes: a script's, which is logged like a model's, and a harness's."""

import json
from functools import partial

from pydantic_core import to_jsonable_python

from roundsman.authoring.scripted import Say, Scripted, parts_of
from roundsman.core import log
from roundsman.core.log.transcript import Text, ToolCall, Turn
from roundsman.core.model import SCRIPTED
from roundsman.core.rules import endings, holds
from roundsman.core.values import encodable
from roundsman.runtime.tracing import mark_failed
from roundsman_worker.models.contract import Reply
from roundsman_worker.round.context import Round
from roundsman_worker.round.live_text import LiveText
from roundsman_worker.round.model_call import Answer
from roundsman_worker.round.spans import chat_span, note_answer
from roundsman_worker.round.validate import Wait
from roundsman_worker.secret_arguments import tidy
from roundsman_worker.tools.calling import Raised, Returned, UserCall, first_of
from roundsman_worker.tools.results import describe

QUICK_S = 0.05

_ASKED, _FREE = log.ModelRequested(origin=SCRIPTED, input_bound=0), log.Bill()
_WRITER = json.JSONEncoder(default=to_jsonable_python)


async def ask_script(round: Round, script: Scripted) -> Answer | Wait | log.Stop | None:
    """None if the run was interrupted."""
    run = round.run
    if stop := endings.out_of_time(run, round.now_ms):
        return stop
    round.move("deciding", "asking the model")
    round.add(_ASKED)
    with chat_span(SCRIPTED, SCRIPTED, 0) as span:
        if (ending := await _next_step(round, script)) is None:
            mark_failed(span, "interrupted")
            round.add(holds.lost_ask(_ASKED, "the call was cut short"))
            return None if round.lease.interrupt.done() else endings.timed_out(run)
        try:
            turn = tidy(round, turn_of(ending.unwrap(), run.rounds + 1, SCRIPTED))
        except BaseException as error:
            mark_failed(span, "refused")
            message = f"the script raised {describe(error, round.scrubber)}"
            round.add(log.ModelFailed(trouble="refused", message=message))
            round.add(log.ModelRuledOut(origin=SCRIPTED))
            return Wait(round.now_ms)
        note_answer(span, Reply(turn, _FREE.usage))
    if text := turn.answer:
        live = LiveText(round)
        live.add("text_delta", text)
        await live.close(tidied=True)
    return Answer(turn, _FREE, None)


async def _next_step(round: Round, script: Scripted) -> Returned | Raised | None:
    steps, taken = script.steps, round.run.model_turns
    if not callable(steps):
        return Returned(steps[taken] if taken < len(steps) else [])
    running = UserCall(partial(steps, round.view()))
    try:
        await first_of(running.task, None, QUICK_S)
        if running.task.done():
            return running.task.result()
        await round.save()  # it holds no money, so only a slow one is worth a write
        return await running.wait(round.seconds_left, round.lease.interrupt)
    finally:
        running.task.cancel()


def turn_of(step: object, round: int, origin: str) -> Turn:
    """A step that code wrote, as if a model had."""
    parts: list[Text | ToolCall] = []
    for position, part in enumerate(parts_of(step), 1):
        if isinstance(part, Say):
            parts.append(Text(text=encodable(part.text)))
        else:
            written = _WRITER.encode(part.arguments)
            parts.append(ToolCall.parse(f"call_{round}_{position}", encodable(part.tool), written))
    return Turn(parts=tuple(parts), origin=origin)
