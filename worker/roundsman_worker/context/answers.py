"""The final answer: how it is asked for, how it is checked, and the reminder if it is lacking."""

import json
from collections.abc import Collection
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.log import AnswerChecked, InstructionAdded
from roundsman.core.log.transcript import Turn
from roundsman.core.state.run import Run
from roundsman.core.values import Json, storable
from roundsman_worker.context.written import (
    has_bare_call,
    has_tagged_call,
    is_tagged_result,
    json_in,
)

MAX_MISSING_SHOWN = 20
CALL_AS_TEXT = "the reply has a tool call written as text, which does not run"


def ask_for_json(schema: Json) -> str:
    written = json.dumps(schema, ensure_ascii=False)
    return f"Give your final answer as JSON that fits this schema, with no other text:\n{written}"


class AnswerForm:
    """The form of an agent's final answer: plain text, or JSON of its `output` type."""

    def __init__(self, output: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self.instructions = ""
        if output in (None, str):
            return
        try:
            self._adapter = TypeAdapter(output)
            self.instructions = ask_for_json(self._adapter.json_schema())
        except PydanticUserError:
            raise SetupError(f"output must be a type with a JSON schema, not {output!r}.") from None

    def check(self, turn: Turn, tools: Collection[str]) -> AnswerChecked:
        text = turn.answer.strip()
        if turn.finish == "cut":
            return AnswerChecked(fault="the reply was cut off at the output limit")
        if turn.finish == "refused":
            return AnswerChecked(fault="the reply was a refusal")
        if turn.finish == "lost_call":
            return AnswerChecked(fault="the reply's tool call could not be read by the server")
        if not text:
            return AnswerChecked(fault="the answer was empty")
        checked = self._typed(self._adapter, text) if self._adapter else AnswerChecked()
        if tools and (has_tagged_call(text) or (has_bare_call(text, tools) and not checked.typed)):
            return AnswerChecked(fault=CALL_AS_TEXT)
        if tools and is_tagged_result(text):
            return AnswerChecked(fault="the reply is written as a tool's result, and is no answer")
        return checked

    @staticmethod
    def _typed(adapter: TypeAdapter[Any], text: str) -> AnswerChecked:
        if (written := json_in(text)) is None:
            return AnswerChecked(fault="the answer is not one valid JSON value")
        try:
            value = adapter.validate_json(written)
            output = adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
            return AnswerChecked(typed=True, output=storable(output))
        except Exception as error:  # a validator of the user's may raise anything
            why = in_one_line(error) if isinstance(error, ValidationError) else type(error).__name__
            return AnswerChecked(fault=f"the answer does not fit the schema ({why})")


def reminder(run: Run, form: AnswerForm) -> InstructionAdded | None:
    """An instruction to go on, if the model's last turn made no call and did not end the run."""
    last_turn = run.conversation.last_turn
    if last_turn is None or last_turn.actions or run.conversation.timeline[-1] is not last_turn:
        return None
    return go_on(run, form)


def go_on(run: Run, form: AnswerForm) -> InstructionAdded:
    """An instruction that says why the last answer did not end the run."""
    progress = run.progress
    lines = ["The job is not finished."]
    if progress.answer and progress.answer.fault:
        lines.append(f"You stopped, but {progress.answer.fault}.")
    if progress.missing:
        lines += ["Still missing:", *(f"- {item}" for item in progress.missing[:MAX_MISSING_SHOWN])]
    lines.append("Go on: call a tool, or give a whole final answer.")
    if progress.answer and progress.answer.fault and form.instructions:
        lines.append(form.instructions)  # a small model does not look back for it
    return InstructionAdded(text="\n".join(lines), by="code")
