"""Converts between the SDK's items and our messages."""

import base64
import binascii
from collections.abc import Sequence
from typing import Any

from agents import TResponseInputItem
from agents.items import TResponseOutputItem
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from roundsman.authoring.port import written_arguments
from roundsman.client.attachments import Attachment, as_file
from roundsman.core.log.transcript import File, Message, Text, ToolCall, ToolResult, Turn, UserText

Item = dict[str, Any]


class Unsendable(ValueError):
    """An item that our providers cannot be sent."""


class Failed(str):
    """What the model is told of a call that did not succeed."""

    __slots__ = ()


class Transcript:
    """One conversation. The SDK makes its items anew for each request, so they are compared."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.messages: list[Message] = []
        self.instructions: list[str] = []
        """The system and developer messages among the items."""
        self.last_turn = Turn(parts=())
        self.calls: dict[str, ToolCall] = {}
        self._files: dict[str, File] = {}

    def read(self, items: Sequence[TResponseInputItem]) -> None:
        """Take the items of the next request."""
        known = len(self.items)
        if items[:known] != self.items:
            known, self.messages, self.instructions = 0, [], []
        self.items, self.messages = list(items), list(self.messages)
        for item in self.items[known:]:
            self._add(item)

    def _add(self, item: Item) -> None:
        match item.get("type", "message"), item.get("role"):
            case "message", "user":
                text, files = self._content(item["content"])
                self.messages.append(UserText(text=text, files=files))
            case "message", "assistant":
                self._add_to_turn(Text(text=self._content(item["content"])[0]))
            case "message", _:
                self.instructions.append(self._content(item["content"])[0])
            case "function_call", _:
                self._add_to_turn(self._call(item["call_id"], item["name"], item["arguments"]))
            case "function_call_output", _:
                text, files = self._content(item["output"])
                failed = isinstance(item["output"], Failed)
                self.messages.append(
                    ToolResult(call_id=item["call_id"], text=text, is_error=failed, files=files)
                )
            case "reasoning", _:
                pass
            case kind, _:
                raise Unsendable(f"an item of type {kind}")

    def _call(self, id: str, name: str, arguments: str) -> ToolCall:
        made = self.calls.get(id)
        if made and (made.name, written_arguments(made)) == (name, arguments):
            return made
        return ToolCall.parse(id, name, arguments)

    def _add_to_turn(self, part: Text | ToolCall) -> None:
        if self.messages and isinstance(last := self.messages[-1], Turn):
            self.messages[-1] = Turn(parts=(*last.parts, part))
        else:
            self.messages.append(Turn(parts=(part,)))

    def _content(self, content: str | list[Item]) -> tuple[str, tuple[File, ...]]:
        if isinstance(content, str):
            return str(content), ()
        texts = [text for part in content if (text := text_of(part)) is not None]
        return "\n".join(texts), tuple(self._file(p) for p in content if text_of(p) is None)

    def _file(self, part: Item) -> File:
        if (data := _data_of(part)) not in self._files:
            self._files[data] = as_file(attachment_of(part))
        return self._files[data]

    def item_of(self, message: UserText | Turn) -> TResponseInputItem:
        """A prompt, or a message of the conversation before it."""
        if isinstance(message, Turn):
            return {"role": "assistant", "content": message.answer}
        if not message.files:
            return {"role": "user", "content": message.text}
        parts: list[Any] = [{"type": "input_text", "text": message.text}]
        for file in message.files:
            part = self.part_of(file)
            parts.append(part | {"type": f"input_{part['type']}"})
        return {"role": "user", "content": parts}

    def part_of(self, file: File) -> Item:
        """A file, as a part of a tool's output."""
        url = f"data:{file.media_type};base64,{file.base64}"
        self._files[url] = file
        if file.media_type == "application/pdf":
            return {"type": "file", "file_data": url, "filename": file.name}
        return {"type": "image", "image_url": url}

    def output_of(self, turn: Turn) -> list[TResponseOutputItem]:
        """A reply, as the SDK's models return it."""
        self.calls.update((call.id, call) for call in turn.calls)
        output: list[TResponseOutputItem] = []
        if turn.answer or not turn.calls:
            text = ResponseOutputText(type="output_text", text=turn.answer, annotations=[])
            output.append(
                ResponseOutputMessage(
                    id=FAKE_RESPONSES_ID,
                    type="message",
                    role="assistant",
                    status="completed",
                    content=[text],
                )
            )
        for call in turn.calls:
            arguments = written_arguments(call)
            output.append(
                ResponseFunctionToolCall(
                    type="function_call", call_id=call.id, name=call.name, arguments=arguments
                )
            )
        return output


def text_of(part: Item) -> str | None:
    text: str | None = part.get("text", part.get("refusal"))
    return text


def attachment_of(part: Item) -> Attachment:
    header, _, encoded = _data_of(part).rpartition(",")
    try:
        if not header or header.startswith("data:"):
            content = base64.b64decode("".join(encoded.split()), validate=True)
            return Attachment(content, part.get("filename") or "attachment")
    except binascii.Error:
        pass
    raise Unsendable("a file that is not given in base64")


def _data_of(part: Item) -> str:
    data: str | None = part.get("image_url") or part.get("file_data")
    if not data:
        raise Unsendable(f"a part of type {part.get('type')} that holds no image or PDF")
    return data
