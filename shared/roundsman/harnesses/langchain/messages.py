"""Converts between LangChain's messages and a run's transcript."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from roundsman.authoring.port import ModelReply, written_arguments
from roundsman.client.attachments import Attachment, as_file
from roundsman.core.errors import Rejected
from roundsman.core.log.transcript import File, Message, Text, ToolCall, ToolResult, Turn, UserText
from roundsman.core.values import as_text, copied

MEDIA = ("image", "file", "audio", "video")


class Transcript:
    """Converts a conversation turn after turn, and each unchanged message only once."""

    def __init__(self) -> None:
        self._converted: dict[str | None, tuple[list[Any], Message]] = {}
        self._answer_id: str | None = None

    def convert(self, message: BaseMessage) -> Message:
        """Raises `Rejected` for media that cannot be sent."""
        known = self._converted.get(message.id)
        if known and known[0] == _substance(message):
            return known[1]
        return self._remember(message, _to_transcript(message))

    def add_reply(self, reply: ModelReply) -> AIMessage:
        message = _from_reply(reply)
        self._remember(message, reply.turn)
        self._answer_id = None if reply.turn.calls else message.id
        return message

    def is_answer(self, message: BaseMessage) -> bool:
        """Whether the model wrote this last, and called no tool in it."""
        return message.id is not None and message.id == self._answer_id

    def _remember(self, message: BaseMessage, converted: Message) -> Message:
        # A copy, since middleware may edit a message in place.
        self._converted[message.id] = copied(_substance(message)), converted
        return converted


def _substance(message: BaseMessage) -> list[Any]:
    if isinstance(message, AIMessage):
        return [message.content, message.tool_calls, message.invalid_tool_calls]
    if isinstance(message, ToolMessage):
        return [message.content, message.tool_call_id, message.status]
    return [message.content]


def _to_transcript(message: BaseMessage) -> Message:
    if isinstance(message, AIMessage):
        parts: list[Text | ToolCall] = [Text(text=str(message.text))] if message.text else []
        for call in message.tool_calls:
            parts.append(ToolCall(id=call["id"] or "", name=call["name"], arguments=call["args"]))
        for bad in message.invalid_tool_calls:
            parts.append(ToolCall.parse(bad["id"] or "", bad["name"] or "", bad["args"] or ""))
        return Turn(parts=tuple(parts))
    text, attachments = split_content(message)
    files = tuple(map(as_file, attachments))
    if isinstance(message, ToolMessage):
        failed = message.status == "error"
        return ToolResult(call_id=message.tool_call_id, text=text, is_error=failed, files=files)
    return UserText(text=text, files=files)


def split_content(message: BaseMessage) -> tuple[str, list[Attachment]]:
    """A message's text and its files."""
    texts, attachments = [], []
    blocks: Sequence[Any] = message.content_blocks
    for block in blocks:
        if block["type"] not in MEDIA:
            texts.append(as_text(block.get("text", block.get("value", block))))
        elif "base64" in block:
            name = block.get("filename") or block.get("extras", {}).get("filename")
            attachments.append(Attachment(b64decode(block["base64"]), name or block["type"]))
        elif isinstance(message, ToolMessage):
            texts.append(as_text({key: block[key] for key in block if key != "id"}))
        else:
            problem = f"The {block['type']} has no base64 content, so its cost cannot be known."
            raise Rejected("invalid_attachment", problem)
    return "\n".join(texts), attachments


def content_of(text: str, files: Sequence[File]) -> str | list[str | dict[Any, Any]]:
    if not files:
        return text
    blocks = [
        {
            "type": "file" if file.pages else "image",
            "base64": file.base64,
            "mime_type": file.media_type,
            "extras": {"filename": file.name},
        }
        for file in files
    ]
    return [{"type": "text", "text": text}, *blocks]


def from_transcript(message: UserText | Turn) -> BaseMessage:
    if isinstance(message, Turn):
        return AIMessage(message.answer)
    return HumanMessage(content_of(message.text, message.files))


def _from_reply(reply: ModelReply) -> AIMessage:
    turn, usage = reply.turn, reply.usage
    return AIMessage(
        turn.answer,
        id=str(uuid4()),
        tool_calls=[
            {"id": call.id, "name": call.name, "args": copied(call.arguments)}
            for call in turn.calls
            if not call.fault
        ],
        invalid_tool_calls=[
            {"id": call.id, "name": call.name, "args": written_arguments(call), "error": call.fault}
            for call in turn.calls
            if call.fault
        ],
        usage_metadata={
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
        response_metadata={"model_name": reply.model},
    )
