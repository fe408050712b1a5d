"""The adapter for Anthropic's Messages API. Signed thinking is sent back exactly as it came."""

from collections import defaultdict
from functools import partial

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
from roundsman.core.values import Json, as_text
from roundsman_worker.models.adapters.base import (
    Adapter,
    Object,
    StreamedField,
    is_image,
    pick,
    string,
)
from roundsman_worker.models.adapters.history import AnyPart, is_usual_id, without_dangling_thinking
from roundsman_worker.models.adapters.quirks import KnownQuirks
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.interface import DeltaKind, OnDelta, Reply, Request
from roundsman_worker.models.schemas.output import closed
from roundsman_worker.models.usage import anthropic_usage
from roundsman_worker.models.wordings import NO_CACHING, THINKING_EXPECTED, THINKING_REJECTED

_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")
_DELTA_KINDS: dict[str, DeltaKind] = {"text": "text_delta", "thinking": "thinking"}
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_FAILED = ("schema_enforcement_failed", "server_timeout")
_FINISHES: dict[str, Finish] = {
    "end_turn": "whole",
    "stop": "whole",
    "tool_calls": "whole",
    "stop_sequence": "whole",
    "tool_use": "whole",
    "refusal": "refused",
}


class _Block:
    def __init__(self, start: Object) -> None:
        self.start = start
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)

    def part(self) -> AnyPart | None:
        start = self.start
        match start.get("type"):
            case "text":
                return Text(text=self._joined("text"))
            case "thinking":
                native = {"signature": self._joined("signature")}
                return Thinking(text=self._joined("thinking"), native=native)
            case "redacted_thinking":
                return Thinking(text="", native=pick(start, "data"))
            case "tool_use":
                id, name = string(start.get("id")), string(start.get("name"))
                written = self._joined("partial_json") or as_text(start.get("input") or "")
                return ToolCall.parse(id, name, written, pick(start, "caller", "toolset_name"))
        return None

    def _joined(self, field: str) -> str:
        return string("".join(self.pieces[field]))


class AnthropicMessages(Adapter):
    path = "/v1/messages"
    optional_fields = ("cache_control",)

    def __init__(self, request: Request, on_delta: OnDelta, known: KnownQuirks) -> None:
        super().__init__(request, on_delta, known)
        self._blocks: dict[int, _Block] = {}
        self._counts: Object = {}
        self._reason = ""

    def _fields(self) -> Object:
        return {
            "system": self._system(),
            "messages": self._messages(),
            "tools": [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in self._tools()
            ],
            "max_tokens": self.output_cap,
        }

    def _control_fields(self, controls: Controls) -> Object:
        """This version of the protocol has no temperature or top_p, and refuses a blank stop."""
        schema = controls.output_schema and closed(controls.output_schema)
        output = {"format": {"type": "json_schema", "schema": schema}}
        return {
            "tool_choice": self._tool_choice(controls),
            "output_config": output if schema else None,
            "stop_sequences": [text for text in controls.stop if text.strip()] or None,
        }

    def _tool_choice(self, controls: Controls) -> Object | None:
        thinking = self._options().get("thinking") or {}
        may_force = thinking.get("type") in (None, "disabled")
        choice: Object = {} if controls.parallel_calls else {"disable_parallel_tool_use": True}
        if controls.tool_choice == "none":
            return {"type": "none"}
        if controls.tool_choice == "required" and may_force:
            named = {"type": "tool", "name": controls.tool}
            return (named if controls.tool else {"type": "any"}) | choice
        return {"type": "auto"} | choice if choice else None

    def _options(self) -> Object:
        options = super()._options()
        return options | {"thinking": None} if "no_thinking" in self.quirks else options

    @property
    def _caches(self) -> bool:
        return bool(self._optional("cache_control", self.request.cache_key))

    def _system(self) -> Json:
        """The system prompt. Its cache mark covers the tools too, for every run of the agent."""
        if not (text := self.request.instructions).strip():
            return None
        return [{"type": "text", "text": text} | _CACHE_MARK] if self._caches else text

    def _messages(self) -> list[Object]:
        is_turned_off = self.options.get("thinking") and not self._options()["thinking"]
        with_thinking = not (is_turned_off or "no_earlier_thinking" in self.quirks)
        write = partial(self._write_stretch, with_thinking)
        messages = self._write_history(is_usual_id, write, with_thinking)
        if self._caches:
            # The last request's end is marked again, since a mark looks back only 20 blocks.
            messages[-3:] = map(_with_cache_mark, messages[-3:])
        return messages

    def _write_stretch(self, with_thinking: bool, history: list[Message]) -> list[Object]:
        """Neighbours of one role are joined, as one turn's results must be."""
        messages: list[Object] = []
        for message in history:
            role = "assistant" if isinstance(message, Turn) else "user"
            blocks = _write(message, with_thinking)
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        if not (self.request.model.cloud or "claude" in self.request.model.name.lower()):
            for sent in messages:
                sent["content"] += _take_files_out_of_results(sent["content"])
        return messages

    def _repair(self, error: ProviderError) -> bool:
        return (
            self._assume("no_earlier_thinking", error, THINKING_REJECTED, lasts=False)
            or self._assume("no_thinking", error, THINKING_EXPECTED, lasts=False)
            or self._assume("cache_control", error, NO_CACHING)
        )

    def _streamed_field(self, event: Object) -> StreamedField | None:
        if event.get("type") == "content_block_delta" and len(delta := event["delta"]) == 2:
            for field in _STREAMED_FIELDS:
                if delta.get(field):
                    return field, event["index"]
        return None

    def _delta_of(self, event: Object) -> Object:
        delta: Object = event["delta"]
        return delta

    def _read(self, event: Object) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"])
            case "message":  # the whole reply in one piece
                for index, block in enumerate(event["content"]):
                    self._read(
                        {"type": "content_block_start", "index": index, "content_block": block}
                    )
                self._read({"type": "message_delta", "delta": event, "usage": event.get("usage")})
                self._read({"type": "message_stop"})
            case "content_block_start":
                self.has_output = True
                block = self._blocks[event["index"]] = _Block(event["content_block"])
                self._add(block, block.start)
            case "content_block_delta":
                self._add(self._blocks[event["index"]], event["delta"])
            case "message_delta":
                self._reason = string(event["delta"].get("stop_reason")) or self._reason
                self._count(event)
                if self._reason and (event.get("usage") or {}).get("output_tokens") is not None:
                    self.usage = anthropic_usage(self._counts)
            case "message_stop":
                self.ended = bool(self._reason)

    def _count(self, source: Object) -> None:
        """Record token counts. They are running totals, so a later one replaces an earlier one."""
        counts = source.get("usage") or {}
        self._counts |= {kind: count for kind, count in counts.items() if count is not None}
        self.service_tier = self._counts.get("service_tier")

    def _add(self, block: _Block, delta: Object) -> None:
        for field in _STREAMED_FIELDS:
            if piece := delta.get(field):
                block.pieces[field].append(piece)
                if field in _DELTA_KINDS:
                    self._emit_delta(_DELTA_KINDS[field], piece)

    def reply(self) -> Reply:
        if self._reason in _FAILED:
            raise BrokenStream(f"The server gave up on its reply: {self._reason}.")
        parts = [part for block in self._blocks.values() if (part := block.part())]
        if self._reason == "tool_use" and not any(isinstance(part, ToolCall) for part in parts):
            return self._reply(parts, "lost_call")
        return self._reply(parts, _FINISHES.get(self._reason.lower(), "cut"))


def _write(message: Message, with_thinking: bool) -> list[Object]:
    if isinstance(message, Turn):
        parts = [
            part
            for part in message.parts
            if isinstance(part, ToolCall)
            # Thinking loses its signature when a secret is masked in it.
            or (part.text.strip() if isinstance(part, Text) else with_thinking and part.native)
        ]
        return [_write_part(part) for part in without_dangling_thinking(parts)]
    if isinstance(message, ToolResult):
        result: Object = {
            "type": "tool_result",
            "tool_use_id": message.call_id,
            "content": message.text,
        }
        if message.files:
            text = {"type": "text", "text": message.text}
            result["content"] = [text, *map(_write_file, message.files)]
        return [result | {"is_error": True} if message.is_error else result]
    return [*map(_write_file, message.files), {"type": "text", "text": message.text}]


def _with_cache_mark(message: Object) -> Object:
    if message["role"] != "user":
        return message
    *blocks, last = message["content"]
    return message | {"content": [*blocks, last | _CACHE_MARK]}


def _take_files_out_of_results(blocks: list[Object]) -> list[Object]:
    """llama.cpp drops a result's files in silence, and its model then makes up what they show."""
    files = []
    for block in blocks:
        if block["type"] == "tool_result" and isinstance(block["content"], list):
            text, *its_files = block["content"]
            block["content"] = text["text"]
            files += its_files
    return files


def _write_file(file: File) -> Object:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    if is_image(file):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": file.name}


def _write_part(part: AnyPart) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        call = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        return call | part.native
    if "data" in part.native:
        return {"type": "redacted_thinking", **part.native}
    return {"type": "thinking", "thinking": part.text, **part.native}
