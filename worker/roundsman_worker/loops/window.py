"""Turns a framework's request into a prompt that any provider accepts.

The framework owns its history. But it was never given the model's thinking or people's messages,
so those are put back here.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roundsman.authoring.port import ModelRequest
from roundsman.core import log
from roundsman.core.log.transcript import (
    Message,
    Text,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Turn,
    UserText,
)
from roundsman.core.model import Model
from roundsman.core.values import copied, encodable
from roundsman.runtime.scrubbing import Scrubber
from roundsman_worker.context.answers import ask_for_json
from roundsman_worker.context.request import Prompt
from roundsman_worker.context.window import OPENING, Window, size_of
from roundsman_worker.models.files import most_tokens
from roundsman_worker.models.schemas import dialect_of
from roundsman_worker.tools.toolset import Definitions, definitions_for

NO_RESULT = "This call was not made."
GO_ON = "Go on."


class _Sized(NamedTuple):
    message: Message
    chars: int
    bytes: int


class _Seen(NamedTuple):
    """What is known of one of the framework's messages."""

    original: Message
    masked: _Sized
    gist: str = ""
    call_ids: Sequence[str] = ()


class _Reply(NamedTuple):
    number: int
    stored: _Sized
    gist: str


class LoopWindow:
    """One conversation of a loop."""

    def __init__(self) -> None:
        self._replies: defaultdict[str, list[_Reply]] = defaultdict(list)
        """By the id of the first call, or else by the text."""
        self._count = 0
        self._told: list[tuple[int, UserText]] = []
        """Each message, after the number of the reply that it came before."""
        self._seen: dict[int, _Seen] = {}
        self._tools: tuple[object, Definitions] | None = None
        self._sent: Prompt | None = None
        self._answered: Prompt | None = None

    def on_reply(self, turn: Turn, told: Sequence[str]) -> Turn:
        """Return the turn as the framework is given it."""
        self._count += 1
        self._told += ((self._count, UserText(text=text)) for text in told)
        self._answered, self._sent = self._sent, None
        parts = [
            part.model_copy(update={"arguments": copied(part.arguments)})
            if isinstance(part, ToolCall)
            else part
            for part in turn.parts
            if isinstance(part, ToolCall)
            or (isinstance(part, Text) and (turn.calls or not part.commentary))
        ]
        given = Turn(parts=tuple(parts), finish=turn.finish)
        stored = _Sized(turn.model_copy(update={"response_id": None}), *size_of(turn))
        gist, calls = _gist(given), turn.calls
        self._replies[calls[0].id if calls else gist].append(_Reply(self._count, stored, gist))
        return given

    def forget_request(self) -> None:
        """The reply that comes next is another worker's, and so was its request."""
        self._sent = None

    def prompt(
        self,
        request: ModelRequest,
        model: Model,
        scrubber: Scrubber,
        *,
        preamble: str = "",
        news: Sequence[str] = (),
        was_last: bool = False,
    ) -> Prompt:
        """`was_last` says that the run's last turn was in this conversation."""
        window, controls = Window(), request.controls
        for message, chars, bytes in self._messages(request.messages, news, scrubber):
            window.add(message, chars, bytes)
            if not isinstance(message, Turn):
                window.result_files += message.files
        form = ask_for_json(controls.output_schema) if controls.output_schema else ""
        instructions = "\n\n".join(filter(None, (preamble, request.instructions, form)))
        instructions = scrubber.text(encodable(instructions))
        tools = self._definitions(request.tools, model)
        # The output schema may be sent twice: in the instructions, and as a field.
        size = log.RequestSize(
            chars=len(instructions) + tools.chars + window.chars,
            bytes=len(instructions.encode()) + len(form.encode()) + tools.bytes + window.bytes,
            messages=len(window.messages),
            tools_digest=tools.digest,
            file_tokens=most_tokens(model, window.result_files),
        )
        assert model.max_output_tokens is not None
        output_cap = min(model.max_output_tokens, controls.max_output_tokens or 10**12)
        before = self._answered if was_last else None
        follows_on = (
            before is not None
            and (before.instructions, before.controls) == (instructions, controls)
            and before.window.messages == window.messages[: len(before.window.messages)]
        )
        self._sent = Prompt(
            *(instructions, window, tools.tools, size, output_cap),
            scope=request.scope,
            controls=controls,
            follows_on=follows_on,
        )
        return self._sent

    def _definitions(self, tools: Sequence[ToolDefinition], model: Model) -> Definitions:
        dialect = dialect_of(model)
        if self._tools is None or self._tools[0] != (dialect, list(tools)):
            self._tools = (dialect, list(tools)), definitions_for(tools, dialect)
        return self._tools[1]

    def _messages(
        self, given: Sequence[Message], news: Sequence[str], scrubber: Scrubber
    ) -> list[_Sized]:
        known = self._seen
        self._seen = {id(each): known.get(id(each)) or _see(each, scrubber) for each in given}
        told, uses = deque(self._told), Counter[str]()
        messages: list[_Sized] = []
        for turn, after in _by_turn([self._seen[id(each)] for each in given]):
            if turn:
                key = turn.call_ids[0] if turn.call_ids else turn.gist
                replies = self._replies.get(key, ())
                reply = replies[uses[key]] if uses[key] < len(replies) else None
                uses[key] += 1
                # A message is kept even if the framework has dropped the turn that followed it.
                while reply and told and told[0][0] <= reply.number:
                    messages.append(_see(told.popleft()[1], scrubber).masked)
                messages.append(reply.stored if reply and reply.gist == turn.gist else turn.masked)
            messages += _results_first(turn.call_ids if turn else (), after)
        last = [*(message for _, message in told), *(UserText(text=text) for text in news)]
        messages += (_see(message, scrubber).masked for message in last)
        if not messages or isinstance(messages[0].message, Turn):
            messages.insert(0, _sized(UserText(text=OPENING)))
        if isinstance(messages[-1].message, Turn):
            messages.append(_sized(UserText(text=GO_ON)))
        return messages


def _by_turn(messages: list[_Seen]) -> Iterator[tuple[_Seen | None, list[_Sized]]]:
    """Each turn, with the messages that follow it."""
    turn, after = None, list[_Sized]()
    for each in messages:
        if type(each.original) is Turn:
            yield turn, after
            turn, after = each, []
        else:
            after.append(each.masked)
    yield turn, after


def _results_first(call_ids: Sequence[str], after: list[_Sized]) -> list[_Sized]:
    """One result for each call, in order, and then the rest. A result with no call is text."""
    results: dict[str, _Sized] = {}
    rest = []
    for each in after:
        if type(result := each.message) is not ToolResult:
            rest.append(each)
        elif result.call_id in call_ids and result.call_id not in results:
            results[result.call_id] = each
        else:
            rest.append(_sized(UserText(text=result.text, files=result.files)))
    return [
        results.get(id) or _sized(ToolResult(call_id=id, text=NO_RESULT, is_error=True))
        for id in call_ids
    ] + rest


def _see(message: Message, scrubber: Scrubber) -> _Seen:
    def masked(part: Text | UserText | ToolResult) -> dict[str, str]:
        return {"text": scrubber.text(encodable(part.text))}

    if not isinstance(message, Turn):
        return _Seen(message, _sized(message.model_copy(update=masked(message))))
    parts = tuple(
        ToolCall(id=part.id, name=part.name, arguments=scrubber.json(part.arguments))
        if isinstance(part, ToolCall)
        else Text(**masked(part))
        for part in message.parts
        if isinstance(part, ToolCall | Text)
    )
    turn = Turn(parts=parts)
    call_ids = [call.id for call in turn.calls]
    return _Seen(message, _Sized(turn, *size_of(turn)), _gist(message), call_ids)


def _sized(message: UserText | ToolResult) -> _Sized:
    return _Sized(message, len(message.text), len(message.text.encode()))


def _gist(turn: Turn) -> str:
    """Equal for turns that say the same, however a framework has joined their texts."""
    text = "".join(part.text for part in turn.parts if isinstance(part, Text))
    calls = [[call.id, call.name, call.arguments] for call in turn.calls]
    return json.dumps(["".join(text.split()), calls], sort_keys=True, default=str)
