"""Renders the console's templates, and holds the filters that they use."""

import re
from functools import partial
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from roundsman.core.errors import Rejected
from roundsman.core.log.states import FAILURES, REASONS
from roundsman.core.values import CUT_MARK, Json, as_datetime, as_text, digest, size_bytes
from roundsman.core.views.display import (
    RESTORED,
    UNDECIDED,
    duration,
    elapsed,
    escape_hidden,
    lane_title,
    literal,
    number,
    plural,
    pretty,
    replace_hidden,
    running_warning,
    sender,
    share,
    status_in_words,
    timestamp,
    tone,
    usd,
)
from roundsman.core.views.packet import BRIEF_BYTES, Packet
from roundsman.core.views.timeline import bars
from roundsman.core.views.values import formatted
from roundsman_dispatcher.console.forms import Draft

ROOT = "/console"

_STATUSES = {
    "forbidden": 403,
    **dict.fromkeys(("no_such_value", "no_such_round", "no_such_attempt", "no_request"), 404),
    **dict.fromkeys(("no_such_run", "no_such_batch", "no_such_packet", "no_such_schedule"), 404),
    **dict.fromkeys(("claimed", "handoff_closed", "still_running", "stopped", "out_of_date"), 409),
}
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
    "monthly_usd": "The tenant has reached its monthly cap",
    "max_unknown_tools": "The model called a tool that does not exist",
    "batch_cost_usd": "A batch has spent its cap",
    "batch_monthly_usd": "A batch has reached its tenant's monthly cap",
    "maxmemory": "Redis has no room for the run's next result",
}

_JSON_WRAPPING = re.compile(r'[{}"]|\[(?!])|(?<!\[)]')


def headline(packet: Packet) -> str:
    return _HEADLINES_BY_LIMIT.get(packet.limit_hit or "") or HEADLINES[packet.reason]


def brief(value: Json, max_chars: int = 300) -> str:
    text = as_text(value)
    return text if len(text) <= max_chars else f"{text[:max_chars]}… ({len(text):,} characters)"


def opening(value: Json, max_chars: int) -> str:
    """The start of a value's text, which may itself have been cut, and an ellipsis."""
    return as_text(value).removesuffix(CUT_MARK.format(BRIEF_BYTES))[:max_chars] + "…"


def is_short(value: Json) -> bool:
    """Whether a page shows it whole, without being asked."""
    return size_bytes(value) <= BRIEF_BYTES


def gist(value: Json) -> str:
    """The start of a value's text, without the brackets and quotes that JSON wraps it in."""
    text = opening(value, 200) if len(as_text(value)) > 200 else as_text(value)
    return text if isinstance(value, str) else _JSON_WRAPPING.sub("", text) or text


def revealed(text: str) -> Markup:
    """The text as HTML, with invisible and direction-changing characters made visible."""
    return Markup(replace_hidden(escape(text), lambda c: f"<mark>U+{ord(c):04X}</mark>"))


def revealed_lines(text: str) -> Markup:
    """The same for text that is laid out, whose tabs and line ends are what they seem."""
    return Markup("\t").join(map(revealed, text.replace("\r\n", "\n").split("\t")))


def editable(value: Json) -> str:
    """A value as JSON for a text box, with hidden characters escaped."""
    return escape_hidden(pretty(value))


def rows_for(text: str) -> int:
    """How tall a narrow box must be to show all of the text."""
    return sum(len(line) // 32 + 1 for line in text.split("\n"))


def url(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{ROOT}{path}?{given}" if given else f"{ROOT}{path}"


def redirect(path: str, /, **query: object) -> RedirectResponse:
    return RedirectResponse(url(path, **query), 303)


def status_of(rejection: Rejected) -> int:
    return _STATUSES.get(rejection.code, 422)


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    values = {"draft": Draft(), "rejection": None, **values}
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(
    url=url, REASONS=REASONS, FAILURES=FAILURES, RESTORED=RESTORED, UNDECIDED=UNDECIDED
)
_SHARED = (duration, number, plural, pretty, running_warning, sender, status_in_words, timestamp)
_OWN = (brief, editable, formatted, gist, headline, is_short, revealed, revealed_lines, rows_for)
_FOR_TRACES = (bars, elapsed, lane_title, literal, opening, share)
_TEMPLATES.filters.update({each.__name__: each for each in (*_SHARED, *_OWN, *_FOR_TRACES)})
_TEMPLATES.filters.update(
    as_datetime=as_datetime, digest=digest, tone=tone, usd=partial(usd, rounded=True)
)
