"""What the console and the commands must say alike to a person who decides about a call."""

import json
import re
import unicodedata
from collections.abc import Callable

from roundsman.core.log.states import Resolution
from roundsman.core.rules.handoffs import LIMITS_THAT_MUST_RISE
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action
from roundsman.core.views.trace import TraceRow

RESTORED = "The store was restored from a backup, so the run may have done more than is shown here."

_UNUSUAL = re.compile(r"[^\n -~]")
# Letters and marks that Unicode calls printable, but that draw nothing.
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    r"\U000e0100-\U000e01ef]"
)


def usable_options(packet: Packet) -> list[Resolution]:
    """The packet's options, less a resume that a running call would stop again at once."""
    is_held_up = packet.limit_hit == "still_running" and any(
        action.may_still_act for action in packet.actions
    )
    return [option for option in packet.options if not (is_held_up and option == "resume")]


def suggested_limits(packet: Packet) -> dict[str, float]:
    """Twice the total of each limit that would stop the run again at once."""
    used_up = {
        "max_rounds": packet.remaining.rounds == 0,
        "max_cost_usd": packet.remaining.usd == 0 and packet.spend.usd > 0,
        "max_seconds": packet.remaining.seconds == 0,
    }
    return {
        name: 2 * total or 1
        for name, total in packet.limits
        if total is not None
        and name in LIMITS_THAT_MUST_RISE
        and (name == packet.limit_hit or used_up.get(name))
    }


def running_warning(action: Action) -> str:
    return (
        f"This call is still running on {action.running_on}, and may yet take effect. "
        "Until it ends or that worker is stopped, nobody can say that it did not happen."
    )


def status_in_words(call: Action | TraceRow) -> str:
    """A call's status. One that has begun is `planned` until it ends, which would mislead."""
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
