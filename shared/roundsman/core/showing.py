"""What the console and the commands must say alike to a person who decides about a call."""

import json
import re
import unicodedata
from collections.abc import Callable

from roundsman.core.trace import TraceRow
from roundsman.core.view import Action

STILL_RUNNING = (
    "An attempt of this call is still running, and may yet take effect. "
    "It cannot be settled as not having happened until that attempt ends."
)
RESTORED = "The store was restored from a backup, so the run may have done more than is shown here."

_UNUSUAL = re.compile(r"[^\n -~]")
# Letters and marks that Unicode calls printable, but that draw nothing.
_BLANK_GLYPHS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    r"\U000e0100-\U000e01ef]"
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
