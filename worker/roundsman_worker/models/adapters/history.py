"""Prepares a conversation so that any provider accepts it, whichever model wrote it."""

import re
from collections.abc import Sequence

from roundsman.core.log.transcript import Message, Text, Thinking, ToolCall, ToolResult, Turn
from roundsman.core.values import digest

AnyPart = Text | Thinking | ToolCall

BLANK = "(empty)"
MAX_NAME_CHARS = 64
_INVALID_CHARS = re.compile(r"[^A-Za-z0-9_-]")


def portable_history(messages: Sequence[Message], origin: str, max_id_chars: int) -> list[Message]:
    """Give calls valid names and unique ids, fill blanks, and drop other models' native fields.

    Each message depends only on those before it, so a request's prefix never changes.
    """
    history: list[Message] = []
    used_ids: set[str] = set()
    unanswered: list[ToolCall] = []
    for message in messages:
        if isinstance(message, Turn):
            parts = [
                _valid_call(part, used_ids, max_id_chars) if isinstance(part, ToolCall) else part
                for part in (message.parts if message.origin == origin else _neutral(message))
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
    """Drop thinking that nothing follows, which providers refuse."""
    remaining = list(parts)
    while remaining and isinstance(remaining[-1], Thinking):
        remaining.pop()
    return remaining


def without_thinking(turn: Turn) -> Turn:
    """Drop a turn's thinking, in a way that the model which wrote it still accepts."""
    if not any(isinstance(part, Thinking) for part in turn.parts):
        return turn
    parts: list[AnyPart] = []
    for part in turn.parts:
        if not isinstance(part, Thinking):
            parts.append(without_item_id(part))
        elif part.native.get("field") == "reasoning_content":  # DeepSeek requires the field
            parts.append(part.model_copy(update={"text": ""}))
    return turn.model_copy(update={"parts": tuple(parts), "response_id": None})


def without_item_id(part: Text | ToolCall) -> AnyPart:
    """Drop the id that ties a part to the reasoning before it, for when that is dropped."""
    native = {name: value for name, value in part.native.items() if name != "id"}
    return part.model_copy(update={"native": native})


def flagged_text(result: ToolResult) -> str:
    """A result's text, marked if it is an error, for a protocol that has no error flag."""
    needs_flag = result.is_error and result.text[:5].lower() != "error"
    return f"Error: {result.text}" if needs_flag else result.text


def _neutral(turn: Turn) -> list[AnyPart]:
    return [
        part.model_copy(update={"native": {}}) if part.native else part
        for part in turn.parts
        if not isinstance(part, Thinking)
    ]


def _valid_call(call: ToolCall, used_ids: set[str], max_id_chars: int) -> ToolCall:
    id = call.id
    while id in used_ids or not 0 < len(id) <= max_id_chars or _INVALID_CHARS.search(id):
        id = f"call_{digest([len(used_ids), id])}"
    used_ids.add(id)
    name = _INVALID_CHARS.sub("_", call.name[:MAX_NAME_CHARS]) or "unnamed"
    if (id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": id, "name": name})
