"""The adapter for OpenAI's Chat Completions API, and for the many compatible servers."""

from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

from roundsman.core.log.transcript import Controls, Finish, Text, Thinking, Usage
from roundsman.core.values import encodable
from roundsman_worker.models import wordings
from roundsman_worker.models.adapters.base import Adapter, Object, StreamedField, string
from roundsman_worker.models.adapters.controls import openai_controls, openai_schema
from roundsman_worker.models.adapters.history import AnyPart
from roundsman_worker.models.adapters.openai_chat.calls import Calls
from roundsman_worker.models.adapters.openai_chat.reasoning import (
    DETAILS,
    IN_PARTS,
    INLINE,
    TEXT_FIELDS,
    Details,
    text_in,
)
from roundsman_worker.models.adapters.openai_chat.think_tags import OPEN, Piece, ThinkTags
from roundsman_worker.models.adapters.openai_chat.writing import (
    keeps_id,
    with_instructions,
    with_short_descriptions,
    write_messages,
)
from roundsman_worker.models.adapters.quirks import KnownQuirks, Quirk
from roundsman_worker.models.config import is_vendor_host
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.interface import OnDelta, Reply, Request
from roundsman_worker.models.usage import openai_usage, reported_cost

_ANSWER = "answer"
_STREAMED_FIELDS = ("content", *TEXT_FIELDS)

# Finish reasons, in lower case. Any other counts as cut, so that its calls do not run.
_WITH_CALLS = ("tool_calls", "tool_call", "tool_use", "function_call")
_WHOLE = (
    *("stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"),
    *_WITH_CALLS,
)
_REFUSED = (
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened", "sensitive"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
)
_FAILED = (
    *("error", "abort", "aborted", "cancelled", "network_error", "insufficient_system_resource"),
    *("malformed_function_call", "unexpected_tool_call"),
)

_REPAIRS: dict[Quirk, str] = {
    "max_completion_tokens": wordings.NEEDS_MAX_COMPLETION_TOKENS,
    "nine_character_ids": wordings.NINE_CHARACTER_IDS,
    "no_earlier_thinking": wordings.REASONING_FIELD_REJECTED,
    "no_system_role": wordings.NO_SYSTEM_ROLE,
    "no_user_after_tool": wordings.USER_AFTER_TOOL,
    "no_null_content": wordings.NULL_CONTENT,
    "short_descriptions": wordings.LONG_DESCRIPTION,
}


class OpenAIChat(Adapter):
    path = "/chat/completions"
    optional_fields = ("prompt_cache_key", "stream_options")

    def __init__(self, request: Request, on_delta: OnDelta, known: KnownQuirks) -> None:
        super().__init__(request, on_delta, known)
        self._tags, self._details = ThinkTags(), Details()
        self._pieces: list[tuple[str, str]] = []
        """Each piece of text, after its source: the answer, or a form of thinking."""
        self._calls = Calls()
        self._reason = ""
        self._cost_usd: float | None = None
        self._refused = self._answering = self._has_reasoning_content = False
        self._seems_thinking = "unopened_thinking" in self.quirks
        """Whether live readers are shown the answer as thinking, since it has been so before."""

    def _fields(self) -> Object:
        request, quirks = self.request, self.quirks
        if request.controls:
            request = replace(request, tools=self._tools())
        if "short_descriptions" in quirks:
            request = with_short_descriptions(request)
        history = self._write_history(partial(keeps_id, quirks), partial(write_messages, quirks))
        # A server that does not know the newer name ignores it, and would write with no cap.
        has_new_name = is_vendor_host(request.model) or "max_completion_tokens" in quirks
        return {
            "messages": with_instructions(request.instructions, history, quirks),
            "tools": [{"type": "function", "function": dict(tool)} for tool in request.tools],
            "max_completion_tokens" if has_new_name else "max_tokens": self.output_cap,
            "stream_options": self._optional("stream_options", {"include_usage": True}),
            "prompt_cache_key": self._optional("prompt_cache_key", request.cache_key),
        }

    def _control_fields(self, controls: Controls) -> Object:
        schema = openai_schema(controls)
        return openai_controls(controls) | {
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
            "stop": list(controls.stop) or None,
        }

    def _repair(self, error: ProviderError) -> bool:
        return any(self._assume(quirk, error, wording) for quirk, wording in _REPAIRS.items())

    def _streamed_field(self, event: Object) -> StreamedField | None:
        choice, field = _choice(event), None
        if choice.get("finish_reason") or "error" in choice or "error" in event:
            return None
        for name, value in (choice.get("delta") or {}).items():
            if value is not None and name != "role":
                if field or name not in _STREAMED_FIELDS or not (value and type(value) is str):
                    return None
                field = name
        return (field, None) if field else None

    def _delta_of(self, event: Object) -> Object:
        delta: Object = event["choices"][0]["delta"]
        return delta

    def _read_event(self, event: Object) -> None:
        try:
            super()._read_event(event)
        except ProviderError:
            self.usage = self._usage_in(event) or self.usage
            if self._reason != "length":  # OpenRouter reports a cut again, as an error
                raise

    def _read(self, event: Object) -> None:
        choice = _choice(event)
        if choice.get("error"):
            raise ProviderError(choice["error"])
        delta = choice.get("delta", choice.get("message")) or {}
        has_output = delta.get("content") or any(v for name, v in delta.items() if name != "role")
        if has_output:
            self.has_output = True
            self._read_delta(delta)
        self._has_reasoning_content |= delta.get("reasoning_content") is not None
        self._reason = string(choice.get("finish_reason")) or self._reason
        self.service_tier = event.get("service_tier") or self.service_tier
        usage = self._usage_in(event)
        # Some servers give no reason: their closing count is the only sign of an end.
        counted = self.ended or bool(usage and usage.output_tokens)
        self.ended = bool(self._reason) or (counted and not (has_output and "delta" in choice))
        self.usage = (usage or self.usage) if self.ended else None

    def _usage_in(self, event: Object) -> Usage | None:
        # Groq and Moonshot have places of their own for it.
        reported = event.get("usage") or (event.get("x_groq") or _choice(event)).get("usage")
        if not reported:
            return None
        self._cost_usd = reported_cost(reported) or self._cost_usd
        return openai_usage(reported, "prompt_tokens", "completion_tokens")

    def _read_delta(self, delta: Object) -> None:
        in_details = "".join(map(self._details.add, delta.get(DETAILS) or ()))
        if in_details:
            self._emit_delta("thinking", in_details)  # any other field only repeats it
        elif source := next((name for name in TEXT_FIELDS if delta.get(name)), None):
            self._add(source, text_in(delta[source]))
        content = delta.get("content") or ""
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict) and part.get("type") in ("thinking", "reasoning"):
                self._add(IN_PARTS, text_in(part))
            else:
                self._add_content(self._tags.feed(text_in(part)))
        if refusal := delta.get("refusal"):
            self._refused = True
            self._add(_ANSWER, refusal)
        for piece in delta.get("tool_calls") or ():
            self._calls.add(piece)
        if function := delta.get("function_call"):  # the protocol's older form
            self._calls.add({"function": function})

    def _add_content(self, pieces: list[Piece]) -> None:
        for kind, text in pieces:
            if kind != "unopened":
                self._add(INLINE if kind == "thinking" else _ANSWER, text)
                continue
            self._pieces = [(INLINE if of == _ANSWER else of, text) for of, text in self._pieces]
            self._answering = False
            self.quirks.assume("unopened_thinking")
            if not self._seems_thinking:
                self._emit_again()
            self._seems_thinking = False

    def _add(self, source: str, text: str) -> None:
        if source != _ANSWER:
            self._tags.may_be_unopened = False
        elif not self._answering:
            text = text.lstrip()  # Blank lines separate the thinking from the answer.
            self._answering = bool(text)
        if text:
            self._pieces.append((source, text))
            is_answer = source == _ANSWER and not self._seems_thinking
            self._emit_delta("text_delta" if is_answer else "thinking", text)

    def _emit_again(self) -> None:
        """Correct what live readers have been shown."""
        self._on_delta("reset", "")
        self._emit_parts(self._text_parts())

    def _text_parts(self) -> list[AnyPart]:
        runs = groupby(self._pieces, itemgetter(0))
        texts = [(source, encodable("".join(text for _, text in run))) for source, run in runs]
        return [
            Text(text=text) if source == _ANSWER else Thinking(text=text, native={"field": source})
            for source, text in texts
        ]

    def reply(self) -> Reply:
        reason = self._reason.lower().rpartition(" ")[2]  # as in "function_call_filter: SAFETY"
        if reason in _FAILED:
            raise BrokenStream(f"The server gave up on its reply: {self._reason}.")
        self._add_content(self._tags.flush())
        if self._seems_thinking and self._answering:
            self.quirks.forget("unopened_thinking")
            self._emit_again()
        finish = self._finish(reason)
        if finish == "whole" and self._answering and self._tags.thinking:
            # A tag that opens inside an answer and never closes is a part of the answer.
            unclosed = []
            while self._pieces[-1][0] == INLINE:
                unclosed.append(self._pieces.pop()[1])
            self._pieces.append((_ANSWER, OPEN + "".join(reversed(unclosed))))
        parts, calls = self._text_parts(), self._calls.parsed()
        if details := self._details.thinking():
            parts.insert(0, details)
        has_text = any(source == "reasoning_content" for source, _ in self._pieces)
        if calls and self._has_reasoning_content and not has_text:
            # DeepSeek wants it back, even when empty.
            parts.insert(0, Thinking(text="", native={"field": "reasoning_content"}))
        if finish == "whole" and reason in _WITH_CALLS and not calls:
            finish = "lost_call"
        return replace(self._reply([*parts, *calls], finish), cost_usd=self._cost_usd)

    def _finish(self, reason: str) -> Finish:
        if self._refused or reason in _REFUSED:
            return "refused"
        if not reason:
            return "cut" if self._reached_output_cap() else "whole"
        return "whole" if reason in _WHOLE else "cut"


def _choice(event: Object) -> Object:
    choices: list[Object] = event.get("choices") or [{}]
    return choices[0]
