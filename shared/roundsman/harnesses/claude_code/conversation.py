"""One conversation of Claude Code's: the main one, or a sub-agent's.

It only grows. Of each request, just what follows the last reply is read, so whatever Claude Code
does to its own copy of the history changes no prompt's prefix.
"""

import base64
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from roundsman.authoring.port import Calls, ModelRequest
from roundsman.client.attachments import Attachment, as_file
from roundsman.core.log.transcript import (
    File,
    Message,
    Text,
    ToolCall,
    ToolDefinition,
    ToolResult,
    UserText,
)
from roundsman.harnesses.claude_code import private
from roundsman.harnesses.claude_code.tools import BUILT_IN_TOOLS, Toolbox, agent_arguments

NO_TEXT = "(no text)"
"""Claude Code drops an empty message, so it gets this. The model does not."""
UNFINISHED = "\n[This reply was cut off, or refused.]"


class Conversation:
    def __init__(
        self,
        calls: Calls,
        toolbox: Toolbox,
        in_full: Callable[[str], str],
        scope: str,
        history: Sequence[Message] = (),
    ) -> None:
        self._calls, self._toolbox, self._scope = calls, toolbox, scope
        self._in_full, self._messages = in_full, list(history)
        self._opening: list[str] = []
        """The system messages of the first request, which go with the instructions."""
        self._prompt: UserText | None = None
        self.turns = 0
        self.answer = ""

    def without_files(self, prompt: UserText) -> str:
        """A prompt's text for Claude Code. Its files join it again on the way to the model."""
        self._prompt = prompt
        return prompt.text if prompt.text.strip() else NO_TEXT

    async def respond(self, body: dict[str, Any]) -> list[Text | ToolCall]:
        self._messages += self._read(self._after_last_turn(body["messages"]))
        system = [block["text"] for block in _blocks(body.get("system", []))]
        request = ModelRequest(
            instructions="\n\n".join([*system, *self._opening]),
            messages=tuple(self._messages),
            tools=[self._definition(each) for each in body.get("tools", ())],
            scope=self._scope,
        )
        turn = (await self._calls.model(request)).turn
        self._messages.append(turn)
        self.turns, self.answer = self.turns + 1, turn.answer
        calls = self._toolbox.expect(turn.calls)
        # Told by the stop reason, it would ask for the rest, and take that alone for the answer.
        text = turn.answer if turn.finish == "whole" else turn.answer + UNFINISHED
        if text.strip():
            return [Text(text=text), *calls]
        return [*calls] or [Text(text=NO_TEXT)]

    def _after_last_turn(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        replies = [-1, *(at for at, each in enumerate(messages) if each["role"] == "assistant")]
        if len(replies) <= self.turns:
            raise self._calls.refuse(
                "Claude Code made a model request outside its conversation, which could not be "
                "replayed. If the options set cli_path, use the version that comes with the SDK."
            )
        return messages[replies[self.turns] + 1 :]

    def _read(self, messages: list[dict[str, Any]]) -> list[Message]:
        results, texts = [], []
        for role, block in _each_block(messages):
            if block["type"] == "tool_result":
                results.append(self._toolbox.close(self._result(block)))
            elif block["type"] != "text":
                texts.append(UserText(text="", files=(self._file(block),)))
            elif role == "user":
                texts.append(self._user_text(self._in_full(block["text"])))
            elif note := self._in_full(block["text"]).strip():
                if self.turns:  # not every provider takes a system message here
                    texts.append(UserText(text=f"<system-reminder>\n{note}\n</system-reminder>"))
                else:
                    self._opening.append(note)
        return [*results, *texts]

    def _user_text(self, text: str) -> UserText:
        prompt = self._prompt
        if prompt is None or text.strip() != (prompt.text.strip() or NO_TEXT):
            return UserText(text=text)
        self._prompt = None
        return prompt

    def _result(self, block: dict[str, Any]) -> ToolResult:
        parts = _blocks(block.get("content", []))
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        return ToolResult(
            call_id=block["tool_use_id"],
            text=private.without_statistics(self._in_full(text)),
            is_error=bool(block.get("is_error")),
            files=tuple(self._file(part) for part in parts if part["type"] != "text"),
        )

    def _file(self, block: dict[str, Any]) -> File:
        match block:
            case {"source": {"type": "base64", "data": str(data)}}:
                return as_file(Attachment(base64.b64decode(data)))
        raise self._calls.refuse(
            f"A {block['type']} block cannot be sent. Send text, or an image or a PDF in base64."
        )

    def _definition(self, offered: dict[str, Any]) -> ToolDefinition:
        name = offered["name"]
        if tool := self._toolbox.tools.get(name):
            return tool.definition
        if name not in BUILT_IN_TOOLS:
            raise self._calls.refuse(
                f"Claude Code offers its own tool {name}, which would not pass the ledger. If the "
                "options set cli_path, use the version that comes with the SDK."
            )
        schema = offered["input_schema"]
        if name == "Agent":
            schema = schema | {"properties": agent_arguments(schema["properties"])}
        return ToolDefinition(name=name, description=offered["description"], parameters=schema)


def _each_block(messages: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    for message in messages:
        if message["role"] != "assistant":  # after an interrupt, it makes one up
            for block in _blocks(message["content"]):
                yield message["role"], block


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
