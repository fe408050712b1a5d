"""Makes a model's reply fit for a framework, which expects what its own provider would send."""

from collections.abc import Container

from roundsman.core.log.transcript import Controls, Text, ToolCall, Turn
from roundsman.core.values import digest
from roundsman_worker.context.written import json_in


def for_framework(turn: Turn, controls: Controls, used_ids: Container[str], salt: object) -> Turn:
    """With an id of its own for each call, and with nothing around an answer that must be JSON."""
    parts, taken = list(turn.parts), set[str]()
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if not part.id or part.id in used_ids or part.id in taken:
                parts[index] = part.model_copy(update={"id": digest([salt, index])[:9]})
            taken.add(part.id)
    if controls.output_schema and not turn.calls and turn.finish == "whole":
        answer = turn.answer.strip()
        if (bare := json_in(answer)) not in (None, answer):
            parts = [Text(text=str(bare))]
    return turn if tuple(parts) == turn.parts else turn.model_copy(update={"parts": tuple(parts)})
