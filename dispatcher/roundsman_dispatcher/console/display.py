"""Values as a person reads them."""

import json
import re
from collections.abc import Callable
from typing import Any

from markupsafe import Markup, escape

from roundsman.core.log.states import REASONS, SUCCESSES
from roundsman.core.values import Json, as_datetime, as_text, digest
from roundsman.core.views.display import (
    escape_hidden,
    replace_hidden,
    running_warning,
    status_in_words,
)
from roundsman.core.views.packet import Packet

HEADLINES = {
    "completed": "The work is complete",
    "end_turn": "The model gave its answer",
    "no_tool_calls": "The model stopped short",
    "non_progress": "The run stopped making progress",
    "max_rounds": "The run is out of rounds",
    "budget_exhausted": "The run is out of budget",
    "timed_out": "The run is out of time",
    "tool_exhausted": "A tool kept failing",
    "policy_denied": "A call was denied",
    "review_required": "A call waits for approval",
    "effect_unknown": "A write may or may not have happened",
    "circuit_breaker": "The provider stayed down",
    "context_overflow": "The job does not fit the model's window",
    "compaction_exhausted": "Compaction did not make room",
    "fatal_error": "The run cannot go on",
    "user_cancel": "Someone stopped the run",
}
_HEADLINES_BY_LIMIT = {
    "still_running": "The run waited for a write that did not end",
    "restored": "The run is held after a restore from backup",
    "maxmemory": "Redis has no room for the run's next result",
}
_TONES: dict[str, str] = {
    **dict.fromkeys(REASONS, "warn"),
    **dict.fromkeys((*SUCCESSES, "succeeded"), "good"),
    **dict.fromkeys(("effect_unknown", "unknown", "fatal_error", "circuit_breaker"), "bad"),
    **dict.fromkeys(("tool_exhausted", "failed", "denied", "blocked"), "bad"),
    **dict.fromkeys(("review_required", "awaiting_review"), "info"),
    **dict.fromkeys(("ready", "deciding", "executing", "waiting", "planned"), "info"),
    **dict.fromkeys(("under way", "delegated"), "info"),
    "user_cancel": "plain",
}
_SENDERS = {"person": "a person", "code": "Roundsman", "harness": "the harness"}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))

_JSON_WRAPPING = re.compile(r'[{}"]|\[(?!])|(?<!\[)]')


def headline(packet: Packet) -> str:
    return _HEADLINES_BY_LIMIT.get(packet.limit_hit or "") or HEADLINES[packet.reason]


def brief(value: Json, max_chars: int = 300) -> str:
    text = as_text(value)
    return text if len(text) <= max_chars else f"{text[:max_chars]}… ({len(text):,} characters)"


def gist(value: Json) -> str:
    """The start of a value's text, without the brackets and quotes that JSON wraps it in."""
    text = brief(value, 200)
    return text if isinstance(value, str) else _JSON_WRAPPING.sub("", text) or text


def pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def revealed(text: str) -> Markup:
    """HTML in which no character can hide, or reorder its neighbours."""
    return Markup(replace_hidden(escape(text), lambda c: f"<mark>U+{ord(c):04X}</mark>"))


def editable(value: Json) -> str:
    return escape_hidden(pretty(value))


def rows_for(text: str) -> int:
    """How tall a narrow box must be to show all of the text."""
    return sum(len(line) // 32 + 1 for line in text.split("\n"))


def usd(amount: float) -> str:
    decimals = 4 if 0 < amount < 1 and round(amount, 2) != round(amount, 4) else 2
    return f"${amount:,.{decimals}f}"


def number(amount: float) -> str:
    """As a person would type it: with no exponent, and no needless decimals."""
    return f"{amount:.6f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_NAMED = (
    *(as_datetime, brief, counted, digest, duration, editable, gist, headline, number, pretty),
    *(revealed, rows_for, running_warning, status_in_words, usd),
)
FILTERS: dict[str, Callable[..., Any]] = {
    "sender": lambda by: _SENDERS.get(by, by),
    "tone": lambda state: _TONES.get(state, "plain"),
    **{each.__name__: each for each in _NAMED},
}
