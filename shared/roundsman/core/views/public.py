"""What the holder of a run token is shown. Whatever this file does not name stays out."""

from collections.abc import Collection
from datetime import datetime
from typing import Self

from roundsman.core.log.states import Reason
from roundsman.core.values import Data, Json
from roundsman.core.views.events import Event, EventType
from roundsman.core.views.packet import Packet

VISITOR = "a visitor"
"""The name under which a run token's messages and answers are recorded. No token can have it."""

_OF_ANY_RUN: dict[EventType, tuple[str, ...]] = {
    "waiting": ("action_id", "kind", "question", "expects", "until"),
    "answer": ("action_id", "value"),
    "awaiting_approval": ("action_id",),
    "tool_result": ("action_id", "tool", "status"),
    "transition": ("to",),
}
"""The fields of each event that are shown, even of a sub-agent."""
_OF_OWN_RUN: dict[EventType, tuple[str, ...]] = {
    **_OF_ANY_RUN,
    "message": ("role", "text", "round"),
    "text_delta": ("text",),
    "reset": (),
    "tool_use_start": ("action_id", "tool"),
    "done": ("reason", "ok", "final"),
}
"""Those of the token's own run. A sub-agent's prompt and text are a tool's input and result."""


def public_event(event: Event, run_id: str, senders: Collection[str]) -> Event | None:
    """What a visitor sees of an event in the run's stream, if anything.

    Messages are shown if one of `senders` sent them. Any other is staff's word to the model.
    """
    fields = (_OF_OWN_RUN if event.run_id == run_id else _OF_ANY_RUN).get(event.type)
    if fields is None or not _is_for_visitors(event, senders):
        return None
    data = {name: event.data[name] for name in fields if name in event.data}
    return Event(type=event.type, cursor=event.cursor, run_id=event.run_id, data=data)


def _is_for_visitors(event: Event, senders: Collection[str]) -> bool:
    match event.type:
        case "waiting":
            return bool(event.data["kind"] == "question")
        case "answer":  # anyone else's may be a signal, and so a tool's result
            return bool(event.data["by"] == VISITOR)
        case "message":
            return "by" not in event.data or event.data["by"] in senders
    return True


class PublicQuestion(Data):
    """An open question, as a run token sees it."""

    run_id: str
    action_id: str
    kind: str
    question: str
    expects: dict[str, Json] | None
    until: datetime


class PublicRun(Data):
    """A run, as a run token sees it."""

    id: str
    state: str
    version: int
    waits: list[PublicQuestion]


class PublicEnding(Data):
    """A packet, as a run token sees it."""

    run_id: str
    reason: Reason
    ok: bool
    final: bool
    output: Json
    """Null unless the run succeeded."""

    @classmethod
    def of(cls, packet: Packet) -> Self:
        output = packet.output if packet.ok else None
        ending = packet.model_dump(include={"run_id", "reason", "ok", "final"})
        return cls(**ending, output=output)
