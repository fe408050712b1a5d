"""The final answer: how it is asked for, and whether a turn holds one."""

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.log import Answered
from roundsman.core.transcript import Turn
from roundsman.core.values import storable

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL)


class AnswerForm:
    """Plain text, or JSON of the agent's `output` type."""

    def __init__(self, output: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self.instructions = ""
        if output in (None, str):
            return
        try:
            self._adapter = TypeAdapter(output)
            schema = json.dumps(self._adapter.json_schema(), ensure_ascii=False)
        except PydanticUserError:
            raise SetupError(f"output must be a type with a JSON schema, not {output!r}.") from None
        self.instructions = (
            f"Give your final answer as JSON that fits this schema, with no other text:\n{schema}"
        )

    def read(self, turn: Turn) -> Answered:
        text = turn.answer.strip()
        if turn.finish == "cut":
            return Answered(fault="the reply was cut off at the output limit")
        if turn.finish == "refused":
            return Answered(fault="the reply was a refusal")
        if not text:
            return Answered(fault="the answer was empty")
        if self._adapter is None:
            return Answered()
        if not text.startswith(("{", "[", '"')) and (fenced := _FENCED.search(text)):
            text = fenced[1]
        try:
            value = self._adapter.validate_json(text)
            output = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
            return Answered(typed=True, output=storable(output))
        except Exception as error:  # a validator of the user's may raise anything
            why = in_one_line(error) if isinstance(error, ValidationError) else type(error).__name__
            return Answered(fault=f"the answer does not fit the schema ({why})")
