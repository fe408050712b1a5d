"""A job for each way in which Northstar can end."""

from dataclasses import dataclass
from typing import Any

from roundsman_kit.northstar.agent import northstar


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    story: str
    expect: str
    """The reason of the run's first ending."""
    agent: str = northstar.name
    prompt: str = "Compare how Orion, Vega, Lyra and Draco are governed."
    data: dict[str, Any] | None = None
    """`opening` picks the model's first moves, and `trouble` how the search service fails."""
    limits: dict[str, Any] | None = None
    approve: bool = False
    """Whether to approve the waiting call, after which the run completes."""


CASES = (
    Case(
        name="covered",
        story="Three competitors get two sources each, and a search shows that Draco has none.",
        expect="completed",
    ),
    Case(
        name="out_of_rounds",
        story="The model reads one source twice, and round 8 ends with Draco still open.",
        data={"opening": "dawdle"},
        expect="max_rounds",
    ),
    Case(
        name="same_search",
        story="An Orion search finds the same two stale pages twice, and is proposed again.",
        data={"opening": "repeat"},
        expect="non_progress",
    ),
    Case(
        name="reworded_search",
        story="The model rewords its query for three rounds, and coverage does not grow.",
        data={"opening": "reword"},
        expect="non_progress",
    ),
    Case(
        name="fresh_results",
        story="The same search runs three times, and may, since each finds a new source.",
        data={"opening": "search_again", "trouble": "indexing"},
        expect="completed",
    ),
    Case(
        name="out_of_money",
        story="Four searches cost exactly USD 1.00, so the fifth is never made.",
        data={"opening": "overspend"},
        expect="budget_exhausted",
    ),
    Case(
        name="out_of_time",
        story="A search hangs until the job's time is up, which here is 2 s instead of 90.",
        data={"trouble": "slow"},
        limits={"max_seconds": 2},
        expect="timed_out",
    ),
    Case(
        name="search_down",
        story="The search service fails all three attempts of one call.",
        data={"trouble": "down"},
        expect="tool_exhausted",
    ),
    Case(
        name="unknown_tool",
        story="The model tries to publish a report, with a tool that it does not have.",
        data={"opening": "publish"},
        expect="policy_denied",
    ),
    Case(
        name="unapproved_domain",
        story="The model tries to read a rumour site, which is not an approved domain.",
        data={"opening": "stray"},
        expect="policy_denied",
    ),
    Case(
        name="licensed_source",
        story="A licensed yearbook may be read only once a person has approved it.",
        data={"opening": "use_yearbook"},
        expect="review_required",
        approve=True,
    ),
)
