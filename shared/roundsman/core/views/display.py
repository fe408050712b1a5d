"""Text and formats that the commands and the console share, so that both say the same."""

import json
import re
import unicodedata
from collections.abc import Callable
from datetime import datetime

from roundsman.core.log.states import REASONS, SUCCESSES, Resolution
from roundsman.core.values import Json
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action
from roundsman.core.views.timeline import Lane
from roundsman.core.views.trace import TraceRow

RESTORED = "The store was restored from a backup, so the run may have done more than is shown here."
UNDECIDED = ("awaiting_review", "unknown")
"""The statuses of a call that waits for a person's decision."""

_SENDERS = {"person": "a person", "code": "Roundsman", "harness": "the harness"}
_TIME_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))
_TONES: dict[str, str] = {
    **dict.fromkeys(REASONS, "warn"),
    **dict.fromkeys((*SUCCESSES, "succeeded"), "good"),
    **dict.fromkeys(("effect_unknown", "unknown", "fatal_error", "circuit_breaker"), "bad"),
    **dict.fromkeys(("tool_exhausted", "failed", "denied", "blocked"), "bad"),
    **dict.fromkeys(("review_required", "awaiting_review"), "info"),
    **dict.fromkeys(("ready", "deciding", "executing", "waiting", "planned"), "info"),
    **dict.fromkeys(("under way", "delegated"), "info"),
    **dict.fromkeys(("submitting", "running", "cancelling"), "info"),
    **dict.fromkeys(("stopped", "interrupted", "between attempts"), "warn"),
    "user_cancel": "plain",
}
_UNUSUAL = re.compile(r"[^\n -~]")
# Letters and marks that Unicode calls printable, but that draw nothing.
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    r"\U000e0100-\U000e01ef]"
)


def usd(amount: float, *, rounded: bool = False) -> str:
    """Dollars, as in `$1.50` or `$0.000125`. `rounded` keeps 2 decimals, or 4 below a dollar."""
    if rounded:
        amount = round(amount, 4 if amount < 1 else 2)
    digits = f"{amount:,.6f}"
    return f"${digits[:-4]}{digits[-4:].rstrip('0')}"


def number(amount: float) -> str:
    """A number as a person would type it: with no exponent, and no needless decimals."""
    return f"{amount:.6f}".rstrip("0").rstrip(".")


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in `1 round` or `2 rounds`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A length of time in one unit, as in `90 s` or `3 h`."""
    for unit, size in _TIME_UNITS:
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def elapsed(seconds: float) -> str:
    """The same, but exact enough for a single call, as in `12 ms` or `1.5 s`."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else duration(seconds)


def share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else ""


def lane_title(lane: Lane) -> str:
    prefix = {"model": "Model ", "tool": "Tool ", "sub_agent": "Sub-agent "}.get(lane.kind)
    return prefix + lane.name if prefix else lane.name[0].upper() + lane.name[1:]


def literal(value: Json) -> str:
    """A value as JSON on one line, so that the text `"5"` is not taken for a number."""
    return json.dumps(value, ensure_ascii=False)


def timestamp(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def json_or_text(text: str) -> Json:
    """What a person typed, parsed if it is JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def typed_value(text: str, expects: dict[str, Json] | None) -> Json:
    """What a person typed for a wait. If the wait is for text, `42` stays text."""
    return text if expects and expects.get("type") == "string" else json_or_text(text)


def sender(by: str) -> str:
    """Who sent a message, in words."""
    return _SENDERS.get(by, by)


def tone(state: str) -> str:
    """How to colour a run's state or a call's status: good, info, warn, bad or plain."""
    return _TONES.get(state, "plain")


def usable_options(packet: Packet) -> list[Resolution]:
    """The packet's options, without `resume` if a running call would stop the run again."""
    is_held_up = packet.limit_hit == "still_running" and any(
        action.may_still_act for action in packet.actions
    )
    return [option for option in packet.options if not (is_held_up and option == "resume")]


def running_warning(action: Action) -> str:
    return (
        f"This call is still running on {action.running_on}, and may yet take effect. "
        "Until it ends or that worker is stopped, nobody can say that it did not happen."
    )


def status_in_words(call: Action | TraceRow, has_ended: bool = False) -> str:
    """A call's status for people. The stored one stays `planned` while the call runs.

    `has_ended` says that the call's run has stopped, which a row of a trace knows for itself.
    """
    row = call if isinstance(call, TraceRow) else None
    if call.status == "planned" and (has_ended or (row and row.run_stopped)):
        return "interrupted" if call.attempts else "not run"
    if row and row.between_attempts:
        return "between attempts"
    if call.status == "planned" and (call.child_id or call.attempts):
        return "delegated" if call.child_id else "under way"
    return call.status or ""


def replace_hidden(text: str, spell: Callable[[str], str]) -> str:
    """The text, with each character that is invisible or changes direction spelt out."""

    def replace(match: re.Match[str]) -> str:
        char = match[0]
        hidden = unicodedata.category(char)[0] in "CZ" or _BLANK_GLYPHS.match(char)
        return spell(char) if hidden else char

    return _UNUSUAL.sub(replace, text)


def escape_hidden(json_text: str) -> str:
    """The same JSON, with each hidden character spelt as an escape."""
    return replace_hidden(json_text, lambda hidden: json.dumps(hidden)[1:-1])
