"""Events: what a user's program sees when it follows a run."""

from collections.abc import Iterable, Iterator
from typing import Literal

from roundsman.core import log
from roundsman.core.log.loops import CallsRequested
from roundsman.core.log.states import SUCCESSES
from roundsman.core.log.transcript import MAIN, Text, ToolCall
from roundsman.core.money import in_usd
from roundsman.core.state.ledger import action_id
from roundsman.core.values import Data, Json, as_datetime
from roundsman.core.views.waits import Wait

EventType = Literal[
    "text_delta",
    "thinking",
    "tool_use_start",
    "tool_result",
    "waiting",
    "error",
    "done",
    "transition",
    "reset",
    # Only in a chat:
    "message",
    "answer",
    "awaiting_approval",
]
_TypeAndData = tuple[EventType, dict[str, Json]]


class Event(Data):
    """One thing that happened in a run."""

    type: EventType
    cursor: str
    """Pass as `after` to go on from the next event."""
    run_id: str
    data: dict[str, Json]


def events_in(
    item: log.Record | log.Deltas, version: int, chat: bool = False
) -> Iterator[_TypeAndData]:
    """The type and data of each event in one item of the log. `chat` adds who said what."""
    if isinstance(item, log.Deltas):
        for type, text in item.pieces:
            yield type, {} if type == "reset" else {"text": text}
    else:
        before = None
        for at_ms, entry in item.entries:
            if chat:
                yield from _chat_events_of(entry, before)
            yield from _events_of(entry, version, at_ms)
            before = entry


def _chat_events_of(entry: log.Entry, before: log.Entry | None) -> Iterator[_TypeAndData]:
    match entry:
        case log.JobSubmitted():
            for earlier in entry.history:
                yield "message", {"role": earlier.role, "text": earlier.content}
            yield "message", {"role": "user", "text": entry.prompt}
        case log.MessageReceived(from_inbox=True):  # any other is a reviewer's
            yield "message", {"role": "user", "text": entry.text, "by": entry.by}
        case log.ModelResponded(draft=True):
            yield "reset", {}
        case log.ModelResponded() if entry.scope in (None, MAIN):
            text = "".join(part.text for part in entry.turn.parts if isinstance(part, Text))
            if text:
                yield "message", {"role": "assistant", "text": text, "round": entry.round}
        case log.CallValidated(verdict="review"):
            yield "awaiting_approval", {"action_id": entry.action_id}
        case log.CallFinished() if isinstance(before, log.SignalReceived) and not before.fault:
            yield "answer", {"action_id": entry.action_id, "value": entry.result, "by": before.by}


def _events_of(entry: log.Entry, version: int, at_ms: int) -> Iterator[_TypeAndData]:
    match entry:
        case log.StateChanged():
            move = {"from": entry.source, "to": entry.target, "why": entry.why}
            when = {"version": version, "at": as_datetime(at_ms).isoformat()}
            yield "transition", {**move, **when, "spend_usd": in_usd(entry.spent_micros)}
        case log.ModelResponded() | CallsRequested():
            for id, call in actions_in(entry):
                started = {"action_id": id, "tool": call.name, "arguments": call.arguments}
                yield "tool_use_start", started
        case log.ModelFailed():
            yield "reset", {}
            yield "error", {"source": "model", "kind": entry.trouble, "message": entry.message}
        case log.AttemptEnded(error=str()):
            error = {"source": "tool", "kind": entry.outcome, "message": entry.error}
            yield "error", {**error, "action_id": entry.action_id}
        case log.WaitOpened():
            yield "waiting", Wait.of("", entry).model_dump(mode="json", exclude={"run_id"})
        case log.SignalReceived(fault=str()):
            error = {"source": "signal", "kind": "dropped", "message": entry.fault}
            yield "error", {**error, "action_id": entry.action_id}
        case log.CallFinished():
            yield (
                "tool_result",
                entry.model_dump(include={"action_id", "tool", "status", "result", "error"}),
            )
        case log.RunEnded():
            ending = entry.model_dump(include={"packet_id", "reason", "detail"})
            yield "done", {**ending, "ok": entry.reason in SUCCESSES, "final": not entry.handoff}


def actions_in(entry: log.ModelResponded | CallsRequested) -> Iterable[tuple[str, ToolCall]]:
    """The actions that an entry adds to the ledger, each with its id."""
    if isinstance(entry, CallsRequested):
        numbered = enumerate(entry.calls, entry.first)
    else:
        numbered = enumerate(() if entry.scope else entry.turn.calls, 1)
    return ((action_id(entry.round, position), call) for position, call in numbered)
