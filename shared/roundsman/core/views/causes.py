"""What the handoffs of one outage have in common, so that they can be shown as one."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from roundsman.core.secret_paths import leaves
from roundsman.core.values import Json, one_line
from roundsman.core.views.packet import Packet

MAX_ERROR_CHARS = 600
MIN_ECHO_CHARS = 3

_URL = re.compile(r"\w+://([^\s/?#]*)\S*")
_AMOUNT = re.compile(
    r"(?<=\d) ?(?:[ap]m|m?s|(?:millisecond|second|sec|minute|min|hour|day|byte|attempt|time)s?)\b",
    re.IGNORECASE,
)
_DATE_WORD = re.compile(
    r"\b(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
    r"|Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?|[A-Z]{1,2}[SD]T|CET|GMT|UTC)\b"
)
_LABELLED_ID = re.compile(r"(?<![a-z])(id)[\"']?\s*[:=#]\s*[\"']?[\w-]+", re.IGNORECASE)
_WORD = re.compile(r"\w[\w@./+-]*")
# A word with a digit, an address, hexadecimal with no digit, or an id such as req_AbCdEfGh.
_VARIES = re.compile(r"[\d@]|^[a-fA-F]{6,}\.?$|^[a-z]+_[a-z]*[A-Z]")


class Cause(NamedTuple):
    """Why several runs may stop at once."""

    key: list[str]
    """Equal for the handoffs of one reason that share it."""
    text: str
    """As one of those runs met it."""


def cause_of(packet: Packet, source: str | None) -> Cause | None:
    """None if the handoff stands alone. `source` is what failed, as the run's ending names it."""
    if any(action.status == "unknown" for action in packet.actions):
        return None
    model, detail = packet.versions.model, packet.detail
    match packet.reason:
        case "circuit_breaker":
            return Cause([model], f"The provider of {model} stayed down.")
        case "timed_out" if tool := _unfinished_tool(packet):
            return Cause(["tool", tool], f"Time ran out before a call to {tool} could finish.")
        case "timed_out":
            return Cause([model], f"Time ran out before {model} could finish.")
        case "fatal_error" if source:
            whose = {"model": model, "crash loop": packet.agent}.get(source, "")
            return Cause([source, whose, signature(detail)], detail)
        case "tool_exhausted" if source:
            return _failure_of(source, packet)
        case "effect_unknown" if packet.limit_hit == "restored":
            return Cause(["restored"], detail)
        case "budget_exhausted" if packet.limit_hit == "maxmemory":
            return Cause(["maxmemory"], "Redis has no room for more results.")
        case "budget_exhausted" if packet.limit_hit == "monthly_usd":
            return Cause([packet.tenant], f"{packet.tenant} has reached its monthly cap.")
    return None


def signature(error: str, arguments: Json = None) -> str:
    """An error's words, without its ids, numbers and times, nor the arguments that it repeats."""
    text = _URL.sub(r"\1", error[: 2 * MAX_ERROR_CHARS])
    for echo in sorted(_echoes(arguments, text), key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){re.escape(echo)}(?![\w-])", " ", text)
    text = _LABELLED_ID.sub(r"\1", _DATE_WORD.sub("", _AMOUNT.sub("", text)))
    words = [word.rstrip(".").lower() for word in _WORD.findall(text) if not _VARIES.search(word)]
    # Where a long error was cut depends on the length of its ids, so its end is left out.
    return " ".join(words[:30])


def _echoes(arguments: Json, text: str) -> Iterable[str]:
    given = (value for _, value in leaves(arguments) if isinstance(value, str))
    return {value for value in given if len(value) >= MIN_ECHO_CHARS and value in text}


def _failure_of(tool: str, packet: Packet) -> Cause:
    for action in reversed(packet.actions):
        if action.tool == tool and action.status in ("failed", "blocked") and action.error:
            text = one_line(f"{tool}: {action.error}", MAX_ERROR_CHARS)
            return Cause([tool, signature(action.error, action.arguments)], text)
    return Cause([tool, signature(packet.detail)], packet.detail)  # a server did not list its tools


def _unfinished_tool(packet: Packet) -> str | None:
    return next((action.tool for action in packet.actions if action.status == "planned"), None)
