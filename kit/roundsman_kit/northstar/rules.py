"""Northstar's policy and `done_when`: which calls may run, and when the job is done."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any
from urllib.parse import urlsplit

from roundsman import Action, Allow, Call, Deny, Progress, Review, RunView
from roundsman_kit.northstar.world import COMPETITORS, TODAY

LICENSED_DOMAIN = "licensed.example"
APPROVED_DOMAINS = ("filings.example", "journal.example", LICENSED_DOMAIN)
MAX_AGE = timedelta(days=365)
SOURCES_NEEDED = 2


def is_approved(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and parts.netloc in APPROVED_DOMAINS


def stay_in_bounds(call: Call, run: RunView) -> Allow | Deny | Review:
    """The policy: one call a round, to approved domains, with a review for licensed sources."""
    if sum(action.round == run.rounds for action in run.actions) > 1:
        return Deny("Northstar makes one call a round.")
    if call.tool == "read_source":
        url = call.arguments["url"]
        if not is_approved(url):
            return Deny(f"Only these domains are approved: {', '.join(APPROVED_DOMAINS)}.")
        if urlsplit(url).netloc == LICENSED_DOMAIN:
            return Review("The source is licensed, so someone must agree to its use.")
    return Allow()


def coverage(run: RunView) -> Progress:
    """The `done_when` check. It reads only the ledger, so the model's words cannot change it."""
    done = [action for action in run.actions if action.status == "succeeded"]
    covered: dict[str, Any] = {}
    missing = []
    for competitor in COMPETITORS:
        dates = dict(_evidence(competitor, done))
        gap = not dates and any(_shows_gap(competitor, action) for action in done)
        verdict = "gap" if gap else "supported" if len(dates) >= SOURCES_NEEDED else "partial"
        if dates or gap:
            covered[competitor] = {
                "evidence_ids": list(dates),
                "source_dates": list(dates.values()),
                "gap": gap,
                "verdict": verdict,
            }
        if verdict == "partial":
            missing.append(f"{competitor} has {len(dates)} of {SOURCES_NEEDED} valid sources.")
    return Progress(covered=covered, missing=missing)


def _evidence(competitor: str, done: list[Action]) -> Iterator[tuple[str, str]]:
    """The address and date of each source that was validly cited for the competitor."""
    for action in done:
        if action.tool != "read_source":
            continue
        page = action.result
        current = timedelta(0) <= TODAY - date.fromisoformat(page["published"]) <= MAX_AGE
        cited = any(
            competitor in citation and citation in page["sentences"]
            for citation in action.arguments["citations"]
        )
        if is_approved(page["url"]) and current and cited:
            yield page["url"], page["published"]


def _shows_gap(competitor: str, action: Action) -> bool:
    """Whether a search found nothing on file. No hits is not enough: the query may be poor."""
    return (
        action.tool == "search"
        and action.arguments["competitor"] == competitor
        and action.result["sources_on_file"] == 0
    )
