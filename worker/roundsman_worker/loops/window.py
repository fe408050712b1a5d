"""Turns a framework's request into a prompt that any provider accepts.

The framework owns its history. But it was never given the model's thinking or people's messages,
so those are put back here.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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


class _Reply(NamedTuple):
    number: int
    stored: _Sized
    gist: str


@dataclass
class _Rendering:
    """The start of a history. It ends before a turn, so nothing that follows can change it."""

    given: list[Message] = field(default_factory=list)
    """The framework's messages, and that turn."""
    window: Window = field(default_factory=Window)
    uses: Counter[str] = field(default_factory=Counter)
    """How many of its turns have each key, since a model may say the same thing twice."""
    told: int = 0
    """How many of people's messages it has."""

    def copy(self) -> "_Rendering":
        before = self.window
        window = replace(before, messages=before.messages[:], result_files=before.result_files[:])
        return _Rendering(self.given, window, self.uses.copy(), self.told)

    def add(self, sized: _Sized) -> None:
        if isinstance(sized.message, Turn) and not self.window.messages:
            self.add(_sized(UserText(text=OPENING)))
        self.window.add(*sized)
        if not isinstance(sized.message, Turn):
            self.window.result_files += sized.message.files


class LoopWindow:
    """One conversation of a loop."""

    def __init__(self) -> None:
        self._replies: defaultdict[str, list[_Reply]] = defaultdict(list)
        """By the id of the first call, or else by the text."""
        self._count = 0
        self._told: list[tuple[int, str]] = []
        """Each message, after the number of the reply that it came before."""
        self._start = _Rendering()
        self._tools: tuple[object, Definitions] | None = None
        self._sent: Prompt | None = None
        self._answered: Prompt | None = None

    def on_reply(self, turn: Turn, told: Sequence[str]) -> Turn:
        """Return the turn as the framework is given it."""
        self._count += 1
        self._told += ((self._count, text) for text in told)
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
        gist, calls = gist_of(given), turn.calls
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
        window, controls = self._render(list(request.messages), news, scrubber), request.controls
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

    def _render(self, given: list[Message], news: Sequence[str], scrubber: Scrubber) -> Window:
        if given[: len(self._start.given)] != self._start.given:
            self._start = _Rendering()
        start = max(0, len(self._start.given) - 1)
        for index in range(start + 1, len(given)):
            if isinstance(given[index], Turn):
                self._add_exchange(self._start, given[start:index], scrubber)
                self._start.given += given[len(self._start.given) : index + 1]
                start = index
        whole = self._start.copy()
        self._add_exchange(whole, given[start:], scrubber)
        for text in (*(text for _, text in self._told[whole.told :]), *news):
            whole.add(_masked(UserText(text=text), scrubber))
        if not whole.window.messages or isinstance(whole.window.messages[-1], Turn):
            whole.add(_sized(UserText(text=GO_ON)))
        return whole.window

    def _add_exchange(self, to: _Rendering, messages: list[Message], scrubber: Scrubber) -> None:
        """Add a turn and what follows it, or what comes before the first turn."""
        call_ids: list[str] = []
        if messages and isinstance(turn := messages[0], Turn):
            call_ids, gist, messages = [c.id for c in turn.calls], gist_of(turn), messages[1:]
            key = call_ids[0] if call_ids else gist
            reply = next(iter(self._replies.get(key, ())[to.uses[key] :]), None)
            to.uses[key] += 1
            # A message is kept even if the framework has dropped the turn that followed it.
            for number, text in self._told[to.told :]:
                if reply and number <= reply.number:
                    to.add(_masked(UserText(text=text), scrubber))
                    to.told += 1
            to.add(reply.stored if reply and reply.gist == gist else _masked(turn, scrubber))
        for each in _results_first(call_ids, [_masked(each, scrubber) for each in messages]):
            to.add(each)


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


def _masked(message: Message, scrubber: Scrubber) -> _Sized:
    def mask(part: Text | UserText | ToolResult) -> str:
        return scrubber.text(encodable(part.text))

    if not isinstance(message, Turn):
        text = mask(message)
        return _sized(
            message if text == message.text else message.model_copy(update={"text": text})
        )
    parts = tuple(
        ToolCall(id=part.id, name=part.name, arguments=scrubber.json(part.arguments))
        if isinstance(part, ToolCall)
        else Text(text=mask(part))
        for part in message.parts
        if isinstance(part, ToolCall | Text)
    )
    turn = Turn(parts=parts)
    return _Sized(turn, *size_of(turn))


def _sized(message: UserText | ToolResult) -> _Sized:
    return _Sized(message, len(message.text), len(message.text.encode()))


def gist_of(turn: Turn) -> str:
    """Equal for turns that say the same, however a framework has joined their texts."""
    text = "".join(part.text for part in turn.parts if isinstance(part, Text))
    calls = [[call.id, call.name, call.arguments] for call in turn.calls]
    return json.dumps(["".join(text.split()), calls], sort_keys=True, default=str)
