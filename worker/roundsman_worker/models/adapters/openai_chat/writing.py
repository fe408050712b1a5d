"""Writes a conversation as the messages of a Chat Completions request."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from roundsman.core.log.transcript import File, Message, Text, Thinking, ToolCall, ToolResult, Turn
from roundsman.core.values import as_text
from roundsman_worker.models.adapters.base import Object, data_url, inline_pdf, is_image
from roundsman_worker.models.adapters.history import flagged_text, is_usual_id
from roundsman_worker.models.adapters.openai_chat.reasoning import (
    DETAILS,
    IN_PARTS,
    INLINE,
    write_details,
)
from roundsman_worker.models.adapters.openai_chat.think_tags import CLOSE, OPEN
from roundsman_worker.models.adapters.quirks import Quirks
from roundsman_worker.models.interface import Request

MAX_ID_CHARS = 40
MAX_DESCRIPTION_CHARS = 1024
_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")


def keeps_id(quirks: Quirks, id: str, is_own: bool) -> bool:
    if is_own and "nine_character_ids" not in quirks:
        return is_usual_id(id, is_own, MAX_ID_CHARS)
    return bool(_NINE_CHARACTERS.fullmatch(id))


def with_short_descriptions(request: Request) -> Request:
    """Move long tool descriptions into the instructions. To cut one could lose a warning."""
    sections, tools = [request.instructions], []
    for tool in request.tools:
        if len(tool.description) > MAX_DESCRIPTION_CHARS:
            # Quoted, so that an MCP server's words are not taken for the agent's.
            quoted = json.dumps(tool.description, ensure_ascii=False)
            sections.append(f"The description of the tool {tool.name} is {quoted}")
            tool = tool.model_copy(update={"description": "See the instructions."})
        tools.append(tool)
    return replace(request, instructions="\n\n".join(sections).lstrip(), tools=tools)


def write_messages(quirks: Quirks, history: Sequence[Message]) -> list[Object]:
    """User messages in a row are joined, as many chat templates require."""
    sent: list[Object] = []
    for message in _messages(history, quirks):
        roles = (sent[-1]["role"] if sent else None, message["role"])
        if roles == ("user", "user"):
            sent[-1]["content"] = _joined(sent[-1]["content"], message["content"])
        elif roles == ("tool", "user") and "no_user_after_tool" in quirks:
            sent += [{"role": "assistant", "content": "I have the results."}, message]
        else:
            sent.append(message)
    return sent


def with_instructions(instructions: str, history: list[Object], quirks: Quirks) -> list[Object]:
    """The request's whole list of messages."""
    # A server that sends its reasoning wants some with each call, also one that it did not write.
    if any("reasoning_content" in message for message in history):
        lacks = {"reasoning_content": ""}
        history = [each | lacks | each if "tool_calls" in each else each for each in history]
    if not instructions:
        return history
    if "no_system_role" not in quirks:
        return [{"role": "system", "content": instructions}, *history]
    if history and history[0]["role"] == "user":
        return [
            {"role": "user", "content": _joined(instructions, history[0]["content"])},
            *history[1:],
        ]
    return [{"role": "user", "content": instructions}, *history]


def _messages(history: Sequence[Message], quirks: Quirks) -> Iterator[Object]:
    # A tool's message can hold only text, so files follow the turn's results as the user's.
    files: list[Object] = []
    for message in history:
        if isinstance(message, ToolResult):
            yield {
                "role": "tool",
                "tool_call_id": message.call_id,
                "content": flagged_text(message),
            }
            if message.files:
                label = _text(f"The files in the result of the call {message.call_id}:")
                files += [label, *map(_write_file, message.files)]
            continue
        if files:
            yield {"role": "user", "content": files}
            files = []
        if not isinstance(message, Turn):
            parts = [*map(_write_file, message.files), _text(message.text)]
            yield {"role": "user", "content": parts if message.files else message.text}
        elif any(_says_something(part) for part in message.parts):
            yield _write_turn(message, quirks)
    if files:
        yield {"role": "user", "content": files}


def _write_turn(turn: Turn, quirks: Quirks) -> Object:
    sent: Object = {"role": "assistant"}
    text, thinking_parts = "", []
    for part in turn.parts:
        if isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": as_text(part.arguments)}
            call = {"id": part.id, "type": "function", "function": function}
            sent.setdefault("tool_calls", []).append(call | part.native)
        elif isinstance(part, Text):
            text += part.text
        elif (field := part.native.get("field")) == INLINE:
            text += OPEN + part.text + CLOSE
        elif field is None or "no_earlier_thinking" in quirks:
            continue
        elif field == IN_PARTS:
            thinking_parts.append({"type": "thinking", "thinking": [_text(part.text)]})
        elif field == DETAILS:
            sent[DETAILS] = write_details(part)
        else:
            sent[field] = sent.get(field, "") + part.text
    if thinking_parts:
        return sent | {"content": thinking_parts + [_text(text)] * bool(text)}
    return sent | {"content": text or ("" if "no_null_content" in quirks else None)}


def _says_something(part: Text | Thinking | ToolCall) -> bool:
    return isinstance(part, ToolCall) or (isinstance(part, Text) and bool(part.text.strip()))


def _joined(first: str | list[Object], second: str | list[Object]) -> str | list[Object]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    both = ([_text(each)] if isinstance(each, str) else each for each in (first, second))
    return [part for parts in both for part in parts]


def _text(text: str) -> Object:
    return {"type": "text", "text": text}


def _write_file(file: File) -> Object:
    if is_image(file):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"type": "file", "file": inline_pdf(file)}
