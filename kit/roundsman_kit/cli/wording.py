"""Values, as the commands spell them."""

import json
from datetime import UTC, datetime

from roundsman.core.log.states import REASONS, SUCCESSES
from roundsman.core.values import Json, as_text, one_line
from roundsman.core.views.display import escape_hidden

_AGE_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def usd(amount: float) -> str:
    """Cents, and as many digits more as it takes."""
    digits = f"{amount:.6f}"
    return f"${digits[:-4]}{digits[-4:].rstrip('0')}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def brief(value: Json, max_chars: int) -> str:
    return "" if value is None else one_line(as_text(value), max_chars)


def whole(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def call(tool: str, arguments: Json) -> str:
    if not isinstance(arguments, dict):
        return f"{tool}({brief(arguments, 200)})"
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return escape_hidden(f"{tool}({', '.join(pairs)})")


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def age(since: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - since).total_seconds()))
    return next((f"{seconds // s}{unit}" for unit, s in _AGE_UNITS if seconds >= s), f"{seconds}s")


def coloured(state: str) -> tuple[str, str]:
    """A run's state or an action's status, with its style."""
    if state in (*SUCCESSES, "succeeded"):
        return state, "green"
    if state in ("review_required", "awaiting_review", "user_cancel", "cancelled"):
        return state, "yellow"
    return state, "red" if state in (*REASONS, "failed", "denied", "blocked", "unknown") else ""
