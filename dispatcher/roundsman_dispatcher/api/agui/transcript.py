"""A run's events as AG-UI's messages, and the events that build those in a client."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from ag_ui import core as agui

from roundsman import Event
from roundsman.core.values import as_text

_FROM_LOG = re.compile(r"run_\w+/")


def id_in(run_id: str, name: object) -> str:
    """The id of a message or a tool call. It comes from the log, so each request gives the same."""
    return f"{run_id}/{name}"


def is_from_log(message: agui.Message) -> bool:
    return bool(_FROM_LOG.match(message.id))


class Transcript:
    """The messages that a client holds, kept in step with the events that it is sent."""

    def __init__(self, run_id: str) -> None:
        self.messages: list[agui.Message] = []
        self._rounds = 0
        self._run_id = run_id
        self._turn: agui.AssistantMessage | None = None
        self._is_writing = False

    def apply(self, event: Event) -> Iterator[agui.BaseEvent]:
        """Take in one of the run's own events."""
        data = event.data
        match event.type:
            case "text_delta":
                yield from self._write(self._rounds + 1, data["text"])
            case "reset":
                yield from self.drop_live_text()
            case "message" if "round" in data:
                yield from self._finish_text(data["round"], data["text"])
            case "message":
                kind = agui.UserMessage if data["role"] == "user" else agui.AssistantMessage
                self.messages.append(kind(id=self._id(event.cursor), content=data["text"]))
            case "tool_use_start":
                yield from self.drop_live_text()  # it was no part of the reply
                yield from self._call(data["action_id"], data["tool"], data.get("arguments", {}))
            case "tool_result":
                yield self._result(event)

    def drop_live_text(self) -> Iterator[agui.BaseEvent]:
        """The protocol cannot take text back, so the client is sent its messages without it."""
        if self._is_writing:
            assert self._turn
            yield agui.TextMessageEndEvent(message_id=self._turn.id)
            self.messages = [each for each in self.messages if each is not self._turn]
            self._turn, self._is_writing = None, False
            yield agui.MessagesSnapshotEvent(messages=self.messages)

    def _write(self, round: int, text: str) -> Iterator[agui.BaseEvent]:
        if not (self._turn and self._is_writing):
            self._turn, self._is_writing = self._new_turn(round), True
            yield agui.TextMessageStartEvent(message_id=self._turn.id, role="assistant")
        self._turn.content = (self._turn.content or "") + text
        yield agui.TextMessageContentEvent(message_id=self._turn.id, delta=text)

    def _finish_text(self, round: int, text: str) -> Iterator[agui.BaseEvent]:
        written = text_of(self._turn) if self._turn and self._is_writing else ""
        if not text.startswith(written):
            yield from self.drop_live_text()
            written = ""
        if rest := text[len(written) :]:
            yield from self._write(round, rest)
        assert self._turn
        self._is_writing, self._rounds = False, round
        yield agui.TextMessageEndEvent(message_id=self._turn.id)

    def _call(self, action_id: str, tool: str, arguments: object) -> Iterator[agui.BaseEvent]:
        round = int(action_id.partition("-")[0])
        if round > self._rounds or not self._turn:
            self._turn, self._rounds = self._new_turn(round), round
        id, written = self._id(action_id), json.dumps(arguments, ensure_ascii=False)
        call = agui.ToolCall(id=id, function=agui.FunctionCall(name=tool, arguments=written))
        self._turn.tool_calls = [*(self._turn.tool_calls or ()), call]
        yield agui.ToolCallStartEvent(
            tool_call_id=id, tool_call_name=tool, parent_message_id=self._turn.id
        )
        yield agui.ToolCallArgsEvent(tool_call_id=id, delta=written)
        yield agui.ToolCallEndEvent(tool_call_id=id)

    def _result(self, event: Event) -> agui.BaseEvent:
        data = event.data
        if data["status"] == "succeeded" and "result" in data:
            content = as_text(data["result"])
        else:
            content = as_text({name: data[name] for name in ("status", "error") if name in data})
        id, call_id = self._id(event.cursor), self._id(data["action_id"])
        self.messages.append(agui.ToolMessage(id=id, tool_call_id=call_id, content=content))
        return agui.ToolCallResultEvent(
            message_id=id, tool_call_id=call_id, content=content, role="tool"
        )

    def _new_turn(self, round: int) -> agui.AssistantMessage:
        self.messages.append(turn := agui.AssistantMessage(id=self._id(f"round-{round}")))
        return turn

    def _id(self, name: str) -> str:
        return id_in(self._run_id, name)

    def catch_up(
        self, held: Sequence[agui.Message], just_sent: Sequence[agui.Message]
    ) -> Iterator[agui.BaseEvent]:
        """Go on from the client's messages, once it is sent any of the log's that it lacks."""
        logged = {each.id: each for each in self.messages}
        sent = {each.id for each in just_sent}
        # Any other message from the log is unfinished, or is about to be streamed again.
        kept = [logged.get(m.id, m) for m in held if m.id in logged or not is_from_log(m)]
        known = max((n for n, each in enumerate(kept, 1) if each.id in logged), default=0)
        unseen = self.messages[list(logged).index(kept[known - 1].id) + 1 if known else 0 :]
        self.messages = [*kept[:known], *_merged(kept[known:], unseen, sent)]

        if list(map(_gist, self.messages)) != list(map(_gist, held)):
            ids = {each.id for each in held}
            first_new = next((n for n, m in enumerate(self.messages) if m.id not in ids), None)
            # A client keeps the order of what it holds, and adds the rest at the end.
            if first_new is not None and any(m.id in ids for m in self.messages[first_new:]):
                yield agui.MessagesSnapshotEvent(messages=self.messages[:first_new])
            yield agui.MessagesSnapshotEvent(messages=self.messages)


def text_of(message: agui.Message) -> str:
    content = message.content
    if isinstance(content, list):
        return "\n".join(part.text for part in content if isinstance(part, agui.TextPart))
    return content if isinstance(content, str) else ""


def _merged(
    own: list[agui.Message], logged: list[agui.Message], just_sent: set[str]
) -> Iterator[agui.Message]:
    """Both lists in order. A client's own message stands for the log's that has the same text."""
    places: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for place, message in enumerate(own):
        if message.id not in just_sent and (text := text_of(message)):
            places[message.role, text].append(place)
    given = 0
    for message in logged:
        alike = places[message.role, text_of(message)]
        while alike and alike[0] < given:
            alike.popleft()
        if alike:
            yield from own[given : alike[0] + 1]
            given = alike[0] + 1
        else:
            yield message
    yield from own[given:]


def _gist(message: agui.Message) -> object:
    calls = message.tool_calls if isinstance(message, agui.AssistantMessage) else None
    return message.id, text_of(message), [(c.id, c.function.arguments) for c in calls or ()]
