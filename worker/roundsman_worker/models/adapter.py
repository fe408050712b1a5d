"""What the three protocols share: one request written, and its stream read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from roundsman.core.log.transcript import ToolCall, Turn, Usage
from roundsman.core.values import Json, encodable, storable
from roundsman_worker.models.contract import DeltaKind, OnDelta, Reply, Request
from roundsman_worker.models.errors import Complaint
from roundsman_worker.models.history import AnyPart, portable, without_dangling_thinking
from roundsman_worker.models.options import body_options

Finish = Literal["whole", "cut", "refused"]
Object = dict[str, Json]

_UNKNOWN_FIELD = r"(unknown|unrecogni[sz]ed|unexpected|extra) (\w+ )?(field|param|argument|input)"


class Adapter(ABC):
    """Translates, and does no I/O."""

    path: ClassVar[str]
    max_id_chars: ClassVar[int] = 64
    cache_field: ClassVar[str] = "prompt_cache_key"

    def __init__(self, request: Request, on_delta: OnDelta, quirks: set[str]) -> None:
        self.request = request
        self.quirks = quirks
        """What has been learnt about the endpoint. It outlives the exchange."""
        self.history = portable(request.messages, request.model.origin, self.max_id_chars)
        self.options = body_options(request.model)
        self._no_cache_quirk = f"{self.path} lacks {self.cache_field}"
        ours_to_set = self._no_cache_quirk not in quirks and self.cache_field not in self.options
        self.cache_key = request.cache_key if ours_to_set else None
        self.ended = False
        """The terminal event has come."""
        self.usage: Usage | None = None
        """The final count."""
        self.service_tier: Json = None
        self._on_delta = on_delta
        self._half_pairs: dict[DeltaKind, str] = {}

    def body(self) -> Object:
        fields = {name: value for name, value in self._fields().items() if value}
        body = {"model": self.request.model.name, "stream": True} | fields | self.options
        return {name: value for name, value in body.items() if value is not None}

    def is_ping(self, event: Object) -> bool:
        return event.get("type") in ("ping", "keepalive")

    def mend(self, complaint: Complaint) -> bool:
        """Change the body so that it may pass after all. Each change is made once at most."""
        return self._mend(complaint) or self._stop_caching(complaint)

    @abstractmethod
    def read(self, event: Object) -> None: ...

    @abstractmethod
    def reply(self) -> Reply: ...

    @abstractmethod
    def _fields(self) -> Object:
        """The protocol's part of the body. Empty fields are not sent."""

    @abstractmethod
    def _mend(self, complaint: Complaint) -> bool: ...

    def _stop_caching(self, complaint: Complaint) -> bool:
        """Some compatible servers refuse a field that they do not know, and not all say which."""
        named = complaint.mentions(self.cache_field)
        if not (self.cache_key and (named or complaint.mentions(_UNKNOWN_FIELD))):
            return False
        self.cache_key = None
        if named:
            self.quirks.add(self._no_cache_quirk)
        return True

    def _show(self, kind: DeltaKind, text: str) -> None:
        text = self._half_pairs.pop(kind, "") + text
        if "\ud800" <= text[-1:] <= "\udbff":  # The next chunk has the pair's other half.
            text, self._half_pairs[kind] = text[:-1], text[-1]
        if text:
            self._on_delta(kind, encodable(text))

    def _reply(
        self, parts: Sequence[AnyPart], finish: Finish, response_id: str | None = None
    ) -> Reply:
        if finish != "whole":
            parts, response_id = _without_calls(parts), None
        origin = self.request.model.origin
        turn = Turn(parts=tuple(parts), finish=finish, origin=origin, response_id=response_id)
        return Reply(turn, self.usage, string(self.service_tier) or None)

    def _spent_the_cap(self) -> bool:
        return self.usage is not None and self.usage.output_tokens >= self.request.max_output_tokens


def string(value: Json) -> str:
    """A field that should be text, in a form that can be stored."""
    return "" if value is None else encodable(str(value))


def picked(source: Object, *fields: str) -> Object:
    return {field: storable(source[field]) for field in fields if source.get(field) is not None}


def _without_calls(parts: Sequence[AnyPart]) -> list[AnyPart]:
    """Drop the calls, each with the thinking that led to it."""
    kept: list[AnyPart] = []
    for part in parts:
        kept = without_dangling_thinking(kept) if isinstance(part, ToolCall) else [*kept, part]
    return without_dangling_thinking(kept)
