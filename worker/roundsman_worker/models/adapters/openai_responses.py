"""The adapter for OpenAI's Responses API. The server stores nothing, unless the user opts in."""

import re

from roundsman.core.log.transcript import (
    Controls,
    File,
    Finish,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Turn,
)
from roundsman.core.values import as_text
from roundsman_worker.models.adapters.base import (
    Adapter,
    Object,
    StreamedField,
    data_url,
    inline_pdf,
    is_image,
    pick,
    string,
)
from roundsman_worker.models.adapters.controls import openai_controls, openai_schema
from roundsman_worker.models.adapters.history import (
    AnyPart,
    flagged_text,
    is_usual_id,
    without_dangling_thinking,
    without_item_id,
)
from roundsman_worker.models.adapters.quirks import KnownQuirks
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.interface import OnDelta, Reply, Request
from roundsman_worker.models.usage import openai_usage
from roundsman_worker.models.wordings import (
    NOT_FOUND,
    PREVIOUS_RESPONSE,
    REASONING_REJECTED,
    UNKNOWN_FIELD,
)

_REASONING_TEXTS = {"summary": "summary_text", "content": "reasoning_text"}
_BREAK = "\n\n"


class OpenAIResponses(Adapter):
    path = "/responses"
    optional_fields = ("prompt_cache_key",)

    def __init__(self, request: Request, on_delta: OnDelta, known: KnownQuirks) -> None:
        super().__init__(request, on_delta, known)
        self._stores = self.options.get("store") is True
        self._previous_id: str | None = None
        self._items: list[Object] = []
        self._response: Object = {}

    def _input(self) -> list[Object]:
        """The history; or only what follows its last turn, if the server's copy equals ours."""
        with_reasoning, stored = "no_earlier_thinking" not in self.quirks, self.request.messages

        def write(history: list[Message]) -> list[Object]:
            return [item for message in history for item in _write(message, with_reasoning)]

        self._previous_id = None
        if self._stores and with_reasoning and "previous_response_id" not in self.quirks:
            history = self._portable(stored, is_usual_id, set())
            index = max((n for n, each in enumerate(history) if isinstance(each, Turn)), default=0)
            turn, later, origin = history[index], history[index + 1 :], self.request.model.origin
            if later and isinstance(turn, Turn) and turn.origin == origin and turn == stored[index]:
                self._previous_id = turn.response_id
            if self._previous_id:
                return write(later)
        return self._write_history(is_usual_id, write)

    def _fields(self) -> Object:
        items = self._input()
        return {
            "instructions": self.request.instructions,
            "previous_response_id": self._previous_id,
            "input": items,
            "tools": [
                {"type": "function", **dict(tool), "strict": False} for tool in self._tools()
            ],
            "max_output_tokens": self.output_cap,
            "prompt_cache_key": self._optional("prompt_cache_key", self.request.cache_key),
            "store": self._optional("store", False),
        }

    def _control_fields(self, controls: Controls) -> Object:
        """The protocol has no stop sequences."""
        schema = openai_schema(controls)
        text = schema and {"format": {"type": "json_schema", **schema}}
        return openai_controls(controls) | {"text": text}

    def _repair(self, error: ProviderError) -> bool:
        if (id := self._previous_id) and error.mentions(PREVIOUS_RESPONSE, re.escape(id)):
            is_lost = error.mentions(NOT_FOUND, re.escape(id))
            return self.quirks.assume("previous_response_id", lasts=not is_lost)
        if error.mentions(UNKNOWN_FIELD) and self._assume("store", error, r"\bstore\b"):
            return True  # only by name, since a server that knows the field would keep the run
        return self._assume("no_earlier_thinking", error, REASONING_REJECTED, lasts=False)

    def _streamed_field(self, event: Object) -> StreamedField | None:
        return ("delta", event.get("type")) if type(event.get("delta")) is str else None

    def _delta_of(self, event: Object) -> Object:
        return event

    def _read(self, event: Object) -> None:
        kind = event.get("type", "")
        self.has_output |= kind.startswith("response.output") or kind.endswith(".delta")
        match kind:
            case "" if "output" in event:  # the whole reply in one piece
                self._read({"type": "response.completed", "response": event})
            case "response.output_text.delta" | "response.refusal.delta":
                self._emit_delta("text_delta", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._emit_delta("thinking", event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self._emit_delta("thinking", _BREAK)
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                response = {"status": kind.removeprefix("response.")} | event["response"]
                self.usage = openai_usage(response.get("usage"), "input_tokens", "output_tokens")
                self.service_tier = response.get("service_tier")
                self._response, self.ended = response, True

    def reply(self) -> Reply:
        response = self._response
        if response.get("error"):
            raise ProviderError(response["error"])
        if response["status"] not in ("completed", "incomplete"):
            raise BrokenStream(f"The server gave up on its reply: {response['status']}.")
        items = max(self._items, response.get("output") or [], key=len)
        parts = [part for item in items if (part := _read(item))]
        broken = any(isinstance(part, ToolCall) and part.fault for part in parts)
        stored = self._stores and response.get("store") is not False
        intact = not broken and without_dangling_thinking(parts) == parts
        response_id = string(response.get("id")) if stored and intact else None
        return self._reply(parts, self._finish(items, broken), response_id or None)

    def _finish(self, items: list[Object], broken_call: bool) -> Finish:
        response = self._response
        reason = (response.get("incomplete_details") or {}).get("reason")
        contents = [content for item in items for content in item.get("content") or ()]
        if reason == "content_filter" or any(c.get("type") == "refusal" for c in contents):
            return "refused"
        if any(each.get("status") == "incomplete" for each in (response, *items)):
            return "cut"
        # llama.cpp does not mark a reply as cut off, so only the count shows it.
        counted = self.usage and self.usage.output_tokens
        if counted == self.output_cap and "incomplete_details" not in response:
            return "cut"
        return "cut" if broken_call and self._reached_output_cap() else "whole"


def _read(item: Object) -> AnyPart | None:
    match item.get("type"):
        case "message":
            text = "".join(c.get("text") or c.get("refusal") or "" for c in item["content"])
            native = pick(item, "id", "phase")
            commentary = item.get("phase") == "commentary"
            return Text(text=string(text), commentary=commentary, native=native)
        case "function_call":
            id, name = string(item.get("call_id")), string(item.get("name"))
            native = pick(item, "id", "namespace", "caller", "async")
            return ToolCall.parse(id, name, as_text(item.get("arguments") or ""), native)
        case "reasoning":
            return _read_reasoning(item)
    return None


def _read_reasoning(item: Object) -> Thinking:
    """Read a reasoning item. Its texts are stored joined, with lengths to split them by."""
    native, texts = pick(item, "id", "encrypted_content"), []
    for field in _REASONING_TEXTS:
        if found := [string(piece.get("text")) for piece in item.get(field) or ()]:
            native[field] = [len(text) for text in found]
            texts += found
    return Thinking(text=_BREAK.join(texts), native=native)


def _write_reasoning(thinking: Thinking) -> Object:
    item: Object = {"type": "reasoning", **thinking.native, "summary": []}
    start = 0
    for field, kind in _REASONING_TEXTS.items():
        if lengths := thinking.native.get(field):
            item[field] = []
            for length in lengths:
                item[field].append({"type": kind, "text": thinking.text[start : start + length]})
                start += length + len(_BREAK)
    return item


def _write(message: Message, with_reasoning: bool) -> list[Object]:
    if isinstance(message, Turn):
        return _write_turn(message, with_reasoning)
    if isinstance(message, ToolResult):
        output: str | list[Object] = flagged_text(message)
        if message.files:
            output = [{"type": "input_text", "text": output}, *map(_write_file, message.files)]
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
    if not message.files:
        return [{"role": "user", "content": message.text}]
    text = {"type": "input_text", "text": message.text}
    return [{"role": "user", "content": [*map(_write_file, message.files), text]}]


def _write_file(file: File) -> Object:
    if is_image(file):
        return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    return {"type": "input_file", **inline_pdf(file)}


def _write_turn(turn: Turn, with_reasoning: bool) -> list[Object]:
    parts = without_dangling_thinking(
        [p for p in turn.parts if not isinstance(p, Text) or p.text or "id" in p.native]
    )
    # Reasoning that has only an id points at a copy that the server may no longer have.
    if with_reasoning and all(
        part.native.keys() & {"encrypted_content", "content"}
        for part in parts
        if isinstance(part, Thinking)
    ):
        return [_write_part(part) for part in parts]
    return [_write_part(without_item_id(part)) for part in parts if not isinstance(part, Thinking)]


def _write_part(part: AnyPart) -> Object:
    if isinstance(part, Thinking):
        return _write_reasoning(part)
    if isinstance(part, ToolCall):
        call = {"call_id": part.id, "name": part.name, "arguments": as_text(part.arguments)}
        return {"type": "function_call", **call, **part.native}
    message = {"type": "message", "role": "assistant", **part.native}
    if "id" not in part.native:
        return message | {"content": part.text}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return message | {"status": "completed", "content": content}
