"""A history, made fit to send to any provider."""

import re
from collections.abc import Sequence

from roundsman.core.log.transcript import Message, Text, Thinking, ToolCall, ToolResult, Turn
from roundsman.core.values import digest

AnyPart = Text | Thinking | ToolCall

BLANK = "(empty)"
MAX_NAME_CHARS = 64
_INVALID_CHARS = re.compile(r"[^A-Za-z0-9_-]")


def portable_history(messages: Sequence[Message], origin: str, max_id_chars: int) -> list[Message]:
    """Give calls legal names and unique ids, fill blanks, and keep only the origin's own extras.

    Each message depends only on those before it, so a request's prefix never changes.
    """
    history: list[Message] = []
    used_ids: set[str] = set()
    unanswered: list[ToolCall] = []
    for message in messages:
        if isinstance(message, Turn):
            parts = [
                _with_valid_names(part, used_ids, max_id_chars)
                if isinstance(part, ToolCall)
                else part
                for part in (
                    message.parts if message.origin == origin else _without_native(message)
                )
            ]
            message = message.model_copy(update={"parts": tuple(parts)})
            unanswered = message.calls
        elif not message.text.strip():
            message = message.model_copy(update={"text": BLANK})
        if isinstance(message, ToolResult) and message.call_id != (id := unanswered.pop(0).id):
            message = message.model_copy(update={"call_id": id})
        history.append(message)
    return history


def without_dangling_thinking(parts: Sequence[AnyPart]) -> list[AnyPart]:
    """Providers refuse thinking that leads to nothing."""
    remaining = list(parts)
    while remaining and isinstance(remaining[-1], Thinking):
        remaining.pop()
    return remaining


def without_thinking(turn: Turn) -> Turn:
    """The turn in a form that its origin still accepts."""
    if not any(isinstance(part, Thinking) for part in turn.parts):
        return turn
    parts: list[AnyPart] = []
    for part in turn.parts:
        if not isinstance(part, Thinking):
            # An item's id ties it to the reasoning before it.
            native = {name: value for name, value in part.native.items() if name != "id"}
            parts.append(part.model_copy(update={"native": native}))
        elif part.native.get("field") == "reasoning_content":  # DeepSeek insists on the field
            parts.append(part.model_copy(update={"text": ""}))
    return turn.model_copy(update={"parts": tuple(parts), "response_id": None})


def flagged_text(result: ToolResult) -> str:
    """A result for a protocol that has no error flag."""
    needs_flag = result.is_error and result.text[:5].lower() != "error"
    return f"Error: {result.text}" if needs_flag else result.text


def _without_native(turn: Turn) -> list[AnyPart]:
    return [
        part.model_copy(update={"native": {}}) if part.native else part
        for part in turn.parts
        if not isinstance(part, Thinking)
    ]


def _with_valid_names(call: ToolCall, used_ids: set[str], max_id_chars: int) -> ToolCall:
    id = call.id
    while id in used_ids or not 0 < len(id) <= max_id_chars or _INVALID_CHARS.search(id):
        id = f"call_{digest([len(used_ids), id])}"
    used_ids.add(id)
    name = _INVALID_CHARS.sub("_", call.name[:MAX_NAME_CHARS]) or "unnamed"
    if (id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": id, "name": name})
