"""Converts between Pydantic AI's messages and Roundsman's."""

import base64
from collections.abc import Sequence
from typing import Any

from pydantic_ai import messages as theirs

from roundsman.authoring.port import Refused, written_arguments
from roundsman.client.attachments import Attachment, as_file
from roundsman.core.errors import Rejected
from roundsman.core.log.transcript import File, Message, Text, ToolCall, ToolResult, Turn, UserText


def as_binary(file: File) -> theirs.BinaryContent:
    data = base64.b64decode(file.base64)
    return theirs.BinaryContent(data, media_type=file.media_type, identifier=file.name)


def as_prompt(said: UserText) -> str | list[theirs.UserContent]:
    return [said.text, *map(as_binary, said.files)] if said.files else said.text


def as_parts(turn: Turn) -> list[theirs.ModelResponsePart]:
    return [
        theirs.TextPart(part.text)
        if isinstance(part, Text)
        else theirs.ToolCallPart(part.name, written_arguments(part), part.id)
        for part in turn.parts
        if isinstance(part, Text | ToolCall)
    ]


def as_history(history: Sequence[UserText | Turn]) -> list[theirs.ModelMessage]:
    return [
        theirs.ModelResponse(as_parts(each))
        if isinstance(each, Turn)
        else theirs.ModelRequest([theirs.UserPromptPart(as_prompt(each))])
        for each in history
    ]


class Converter:
    """Converts one conversation as it grows. What has not changed gives the same objects again."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Any], Message]] = {}
        """By the id of a part or a response: what it held, and what was made of that."""

    def convert(self, history: Sequence[theirs.ModelMessage]) -> tuple[list[str], list[Message]]:
        """The system prompts and the messages."""
        system: list[str] = []
        messages: list[Message] = []
        known, self._known = self._known, {}
        for message in history:
            for each in message.parts if message.kind == "request" else (message,):
                if isinstance(each, theirs.SystemPromptPart):
                    system.append(each.content)
                    continue
                # A history processor may edit a part in place. Holding `each` keeps its id taken.
                held = [each, *map(_content, getattr(each, "parts", (each,)))]
                entry = known.get(id(each))
                if entry is None or entry[0] != held:
                    entry = held, _convert(each)
                self._known[id(each)] = entry
                messages.append(entry[1])
        return system, messages


def _content(part: Any) -> Any:
    return part.args if part.part_kind == "tool-call" else getattr(part, "content", None)


def _convert(item: object) -> Message:
    match item:
        case theirs.ModelResponse():
            return Turn(parts=tuple(filter(None, map(_turn_part, item.parts))))
        case theirs.ToolReturnPart():
            return ToolResult(
                call_id=item.tool_call_id,
                text=item.model_response_str(wrap_if_error=False),
                is_error=item.outcome != "success",
                files=tuple(map(_file, item.files)),
            )
        case theirs.UserPromptPart():
            texts, media = split_content(item.content)
            return UserText(text="\n\n".join(texts), files=tuple(map(_file, media)))
    raise Refused(f"Roundsman cannot send a {type(item).__name__} to the model.")


def _turn_part(part: theirs.ModelResponsePart) -> Text | ToolCall | None:
    if isinstance(part, theirs.ToolCallPart):
        return ToolCall.parse(part.tool_call_id, part.tool_name, part.args_as_json_str())
    return Text(text=part.content) if isinstance(part, theirs.TextPart) else None


def split_content(content: str | Sequence[theirs.UserContent]) -> tuple[list[str], list[Any]]:
    """The texts and the media."""
    items = [content] if isinstance(content, str) else content
    plain = [each.content if isinstance(each, theirs.TextContent) else each for each in items]
    texts = [each for each in plain if isinstance(each, str)]
    return texts, [each for each in plain if theirs.is_multi_modal_content(each)]


def unsendable(kind: str) -> str:
    return (
        f"Roundsman cannot send {kind} to the model. Pass an image or a PDF as BinaryContent, "
        "and anything else as text."
    )


def _file(media: theirs.MultiModalContent) -> File:
    if not isinstance(media, theirs.BinaryContent):
        raise Refused(unsendable(type(media).__name__))
    try:
        return as_file(Attachment(media.data, media.identifier))
    except Rejected as rejected:
        raise Refused(f"{unsendable(media.media_type)} {rejected.message}") from None
