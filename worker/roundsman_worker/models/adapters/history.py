"""Prepares a conversation so that any provider accepts it, whichever model wrote it."""

import re
from collections.abc import Callable, Sequence

from roundsman.core.log.transcript import (
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Turn,
    UserText,
)
from roundsman.core.values import as_text, digest

AnyPart = Text | Thinking | ToolCall
KeepsId = Callable[[str, bool], object]
"""Whether a call's id is sent as it is. The flag says whether this model wrote it."""

BLANK = "(empty)"
MAX_NAME_CHARS = 64
FILES_REFUSED = "[The model's server refuses this result's files, so you cannot see them.]"
_INVALID_CHARS = re.compile(r"[^A-Za-z0-9_-]")


def portable_history(
    messages: Sequence[Message], origin: str, keeps_id: KeepsId, used_ids: set[str]
) -> list[Message]:
    """Give calls valid names and unique ids, fill blanks, and drop other models' native fields.

    Each message depends only on those before it, so a request's prefix never changes.
    """
    history: list[Message] = []
    unanswered: list[ToolCall] = []
    for message in messages:
        if isinstance(message, Turn):
            is_own = message.origin == origin
            parts = [
                _valid_call(part, used_ids, keeps_id(part.id, is_own))
                if isinstance(part, ToolCall)
                else part
                for part in (message.parts if is_own else _neutral(message))
            ]
            if tuple(parts) != message.parts:
                message = message.model_copy(update={"parts": tuple(parts)})
            unanswered = message.calls
        elif not message.text.strip():
            message = message.model_copy(update={"text": BLANK})
        if isinstance(message, ToolResult) and message.call_id != (id := unanswered.pop(0).id):
            message = message.model_copy(update={"call_id": id})
        history.append(message)
    return history


def is_usual_id(id: str, is_own: bool, max_chars: int = 64) -> bool:
    return 0 < len(id) <= max_chars and not _INVALID_CHARS.search(id)


def without_result_files(history: Sequence[Message]) -> list[Message]:
    return [
        message.model_copy(update={"text": f"{message.text}\n{FILES_REFUSED}", "files": ()})
        if isinstance(message, ToolResult) and message.files
        else message
        for message in history
    ]


def with_calls_as_text(history: Sequence[Message]) -> list[Message]:
    """Put calls and results in words, for a server that takes them only along with tools."""
    messages: list[Message] = []
    for message in history:
        if isinstance(message, ToolResult):
            text = f"[The result of the call {message.call_id}]\n{flagged_text(message)}"
            message = UserText(text=text, files=message.files)
        elif isinstance(message, Turn) and message.calls:
            lines = [part.text for part in message.parts if isinstance(part, Text)]
            lines += [f"[Call {c.id}: {c.name} {as_text(c.arguments)}]" for c in message.calls]
            message = Turn(parts=(Text(text="\n".join(lines)),))
        messages.append(message)
    return messages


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


def _valid_call(call: ToolCall, used_ids: set[str], keeps_id: object) -> ToolCall:
    id = call.id
    while id in used_ids or not keeps_id:
        # Nine letters and digits suit every server, and some accept nothing else.
        id, keeps_id = digest([len(used_ids), id])[:9], True
    used_ids.add(id)
    name = _INVALID_CHARS.sub("_", call.name[:MAX_NAME_CHARS]) or "unnamed"
    if (id, name) == (call.id, call.name):
        return call
    return call.model_copy(update={"id": id, "name": name})
