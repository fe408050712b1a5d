"""The base class of the adapters, and the helpers that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import ClassVar

from roundsman.core.log.transcript import (
    Controls,
    File,
    Finish,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Turn,
    Usage,
)
from roundsman.core.values import Json, encodable, storable
from roundsman_worker.models.adapters.controls import allowed_controls, drop_control, offered_tools
from roundsman_worker.models.adapters.history import (
    AnyPart,
    KeepsId,
    portable_history,
    with_calls_as_text,
    without_dangling_thinking,
    without_result_files,
)
from roundsman_worker.models.adapters.quirks import KnownQuirks, Quirk, Quirks
from roundsman_worker.models.config import body_options
from roundsman_worker.models.errors import ProviderError
from roundsman_worker.models.events import Events
from roundsman_worker.models.interface import DeltaKind, OnDelta, Reply, Request
from roundsman_worker.models.thinking import within_cap
from roundsman_worker.models.wordings import CALLS_NEED_TOOLS, UNKNOWN_FIELD

Object = dict[str, Json]
StreamedField = tuple[str, object]
"""A field's name, and the part of the reply that it belongs to."""


class Adapter(ABC):
    """Writes one request in a provider's protocol, and reads its stream. It does no I/O."""

    path: ClassVar[str]
    optional_fields: ClassVar[tuple[Quirk, ...]]
    """The fields that some compatible servers refuse, and that a request can do without."""

    def __init__(self, request: Request, on_delta: OnDelta, known: KnownQuirks) -> None:
        self.request = request
        self.quirks = Quirks(known, f"{self.path} {request.model.name}")
        self.options = body_options(request.model)
        self.has_output = False
        self.ended = False
        """Whether the stream's terminal event has arrived."""
        self.usage: Usage | None = None
        """The final token counts."""
        self.service_tier: Json = None
        self._on_delta = on_delta
        self._half_pairs: dict[DeltaKind, str] = {}
        self._has_emitted = False

    @property
    def output_cap(self) -> int:
        cap = self.request.max_output_tokens
        return min(cap, self.quirks.number("output_limit") or cap)

    def body(self) -> Object:
        fields = {name: value for name, value in self._fields().items() if value or value is False}
        body = {"model": self.request.model.name, "stream": True} | fields | self._options()
        if controls := self._controls():
            for name, value in self._control_fields(controls).items():
                body[name] = _overridden(value, body[name]) if name in body else value
        return {name: value for name, value in body.items() if value is not None}

    def repair(self, error: ProviderError) -> bool:
        """Change a refused request, and return whether to send it again. No change is repeated."""
        if error.kind != "refused":
            return False
        if (limit := error.output_limit) and limit < self.output_cap:
            return self.quirks.assume("output_limit", limit)
        return (
            self._repair(error)
            or self._assume("no_calls_without_tools", error, CALLS_NEED_TOOLS)
            or self._drop_named_field(error)
            or self._drop_control(error)
            or self._drop_next_field(error)
            or self._drop_result_files()
        )

    def read(self, events: Events) -> None:
        """Take in the stream's next events. Raises `ProviderError` if one is an error.

        Most events add a few characters to one field. Neighbours of that kind are read as one.
        """
        for streamed, neighbours in groupby(events, self._streamed_field):
            if streamed is None:
                for event in neighbours:
                    self._read_event(event)
            else:
                field, texts = streamed[0], []
                for event in neighbours:
                    texts.append(self._delta_of(event)[field])
                self._delta_of(event)[field] = "".join(texts)
                self._read_event(event)

    def _read_event(self, event: Object) -> None:
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise ProviderError(event)
        if (event.get("base_resp") or {}).get("status_code"):  # MiniMax's form
            raise ProviderError(event)
        self._read(event)

    @abstractmethod
    def reply(self) -> Reply:
        """Build the reply, once the stream has ended."""

    @abstractmethod
    def _fields(self) -> Object:
        """The protocol's part of the body. Empty fields are not sent."""

    @abstractmethod
    def _control_fields(self, controls: Controls) -> Object:
        """The protocol's form of the controls. Fields that are None are not sent."""

    @abstractmethod
    def _repair(self, error: ProviderError) -> bool:
        """The protocol's part of `repair`."""

    @abstractmethod
    def _read(self, event: Object) -> None:
        """The protocol's part of `read`. It sets `has_output`, `ended` and `usage`."""

    @abstractmethod
    def _streamed_field(self, event: Object) -> StreamedField | None:
        """The field to which the event adds text, if that is all that it does."""

    @abstractmethod
    def _delta_of(self, event: Object) -> Object:
        """The part of such an event that has the field."""

    def _options(self) -> Object:
        return within_cap(self.options, self.output_cap)

    def _controls(self) -> Controls | None:
        controls = self.request.controls
        return controls and allowed_controls(self.request, controls, self.quirks)

    def _tools(self) -> Sequence[ToolDefinition]:
        controls = self.request.controls
        return (
            offered_tools(self.request, controls, self.quirks) if controls else self.request.tools
        )

    def _write_history(
        self, keeps_id: KeepsId, write: Callable[[list[Message]], list[Object]], *style: object
    ) -> list[Object]:
        """`write` takes a stretch of it. `style` is what that goes by, apart from the quirks."""
        request = self.request
        style += request.model.origin, self.quirks.names, bool(self._tools())
        return request.written.of(
            request.messages, style, lambda some, ids: write(self._portable(some, keeps_id, ids))
        )

    def _portable(
        self, messages: Sequence[Message], keeps_id: KeepsId, used_ids: set[str]
    ) -> list[Message]:
        history = portable_history(messages, self.request.model.origin, keeps_id, used_ids)
        if "no_result_files" in self.quirks:
            history = without_result_files(history)
        if "no_calls_without_tools" in self.quirks and not self._tools():
            history = with_calls_as_text(history)
        return history

    def _optional(self, field: Quirk, value: Json) -> Json:
        """The value, unless the server refuses the field, or the user's options set it."""
        return None if field in self.quirks or field in self.options else value

    def _assume(self, quirk: Quirk, error: ProviderError, wording: str, lasts: bool = True) -> bool:
        return error.mentions(wording) and self.quirks.assume(quirk, lasts=lasts)

    def _sent_optional_fields(self) -> list[Quirk]:
        return [field for field in self.optional_fields if self._optional(field, True)]

    def _drop_named_field(self, error: ProviderError) -> bool:
        sent = self._sent_optional_fields()
        return any(self._assume(field, error, rf"\b{field}\b") for field in sent)

    def _drop_control(self, error: ProviderError) -> bool:
        sent, refused = self._controls(), self.request.controls and self.body()
        # A control that the protocol lacks, or that the options replace, was never sent.
        while sent and drop_control(error, sent, self.quirks):
            if self.body() != refused:
                return True
            sent = self._controls()
        return False

    def _drop_next_field(self, error: ProviderError) -> bool:
        """Servers do not always name the field that they refuse, so the next one is tried."""
        sent = self._sent_optional_fields()
        is_about_a_field = error.status == 422 or error.mentions(UNKNOWN_FIELD)
        return is_about_a_field and any(self.quirks.assume(field, lasts=False) for field in sent)

    def _drop_result_files(self) -> bool:
        """Servers refuse files in many words. The model is told that it cannot see them."""
        has_files = any(isinstance(m, ToolResult) and m.files for m in self.request.messages)
        return has_files and self.quirks.assume("no_result_files", lasts=False)

    def _emit_delta(self, kind: DeltaKind, text: str) -> None:
        text = self._half_pairs.pop(kind, "") + text
        if "\ud800" <= text[-1:] <= "\udbff":  # The next chunk has the pair's other half.
            text, self._half_pairs[kind] = text[:-1], text[-1]
        if text:
            self._has_emitted = True
            self._on_delta(kind, encodable(text))

    def _emit_parts(self, parts: Sequence[AnyPart]) -> None:
        for part in parts:
            if isinstance(part, Text | Thinking):
                self._emit_delta("text_delta" if isinstance(part, Text) else "thinking", part.text)

    def _reply(
        self, parts: Sequence[AnyPart], finish: Finish, response_id: str | None = None
    ) -> Reply:
        self.quirks.confirm()
        if not self._has_emitted:  # the server sent its reply in one piece
            self._emit_parts(parts)
        if finish != "whole":
            parts, response_id = _without_calls(parts), None
        origin = self.request.model.origin
        turn = Turn(parts=tuple(parts), finish=finish, origin=origin, response_id=response_id)
        return Reply(turn, self.usage, string(self.service_tier) or None)

    def _reached_output_cap(self) -> bool:
        return self.usage is not None and self.usage.output_tokens >= self.output_cap


def _overridden(value: Json, option: Json) -> Json:
    """An option comes first. One such as `text` keeps the control, if it sets other things."""
    is_beside = isinstance(value, dict) and isinstance(option, dict) and "type" not in option
    return value | option if is_beside else option


def string(value: Json) -> str:
    """A field's value as text that can be stored."""
    return "" if value is None else encodable(str(value))


def pick(source: Object, *fields: str) -> Object:
    return {field: storable(source[field]) for field in fields if source.get(field) is not None}


def _without_calls(parts: Sequence[AnyPart]) -> list[AnyPart]:
    """Drop the calls, each with the thinking that led to it."""
    remaining: list[AnyPart] = []
    for part in parts:
        if isinstance(part, ToolCall):
            remaining = without_dangling_thinking(remaining)
        else:
            remaining.append(part)
    return without_dangling_thinking(remaining)


def is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{file.base64}"


def inline_pdf(file: File) -> dict[str, str]:
    """A PDF in OpenAI's form. OpenAI takes a file's type from its name."""
    name = file.name if file.name.endswith(".pdf") else f"{file.name}.pdf"
    return {"filename": name, "file_data": data_url(file)}
