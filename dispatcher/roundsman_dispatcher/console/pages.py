"""Turns templates into responses."""

from urllib.parse import urlencode

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from roundsman.core.errors import Rejected
from roundsman.core.log.states import FAILURES, REASONS
from roundsman.core.views.display import RESTORED
from roundsman_dispatcher.console import display
from roundsman_dispatcher.console.drafts import Draft

ROOT = "/console"

_STATUSES = {
    **dict.fromkeys(("no_such_run", "no_such_packet"), 404),
    **dict.fromkeys(("claimed", "handoff_closed", "still_running", "stopped", "out_of_date"), 409),
}


def url(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{ROOT}{path}?{given}" if given else f"{ROOT}{path}"


def go_to(path: str, /, **query: object) -> RedirectResponse:
    return RedirectResponse(url(path, **query), 303)


def status_of(refusal: Rejected) -> int:
    return _STATUSES.get(refusal.code, 422)


def render(template: str, status: int = 200, /, **facts: object) -> HTMLResponse:
    facts = {"draft": Draft(), "refusal": None, **facts}
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(facts), status)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(url=url, REASONS=REASONS, FAILURES=FAILURES, RESTORED=RESTORED)
_TEMPLATES.filters.update(display.FILTERS)
