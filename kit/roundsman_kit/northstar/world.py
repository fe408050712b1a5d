"""Made-up sources, and a fake service that searches them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date
from typing import Literal, get_args

from roundsman import ToolError, TransientError

Competitor = Literal["Orion", "Vega", "Lyra", "Draco"]
COMPETITORS: tuple[Competitor, ...] = get_args(Competitor)

TODAY = date(2026, 10, 1)
"""Fixed, so that the sources never age."""
SLOW_SEARCH_S = 10


@dataclass(frozen=True)
class Source:
    url: str
    published: date
    topic: str
    sentences: tuple[str, ...]

    def about(self, competitor: str) -> list[str]:
        return [sentence for sentence in self.sentences if competitor in sentence]


ORION_FILING = Source(
    "https://filings.example/orion/2026",
    date(2026, 4, 14),
    "board",
    ("Orion has nine directors, of whom six are independent.",),
)
VEGA_FILING = Source(
    "https://filings.example/vega/2026",
    date(2026, 3, 2),
    "board",
    ("Vega elects its whole board every year.",),
)
LYRA_FILING = Source(
    "https://filings.example/lyra/2026",
    date(2026, 5, 20),
    "board",
    ("Lyra has one class of shares, with one vote each.",),
)
SURVEY = Source(
    "https://journal.example/board-survey",
    date(2026, 6, 30),
    "board",
    (
        "Orion keeps the roles of chair and chief executive apart.",
        "Vega has an audit committee of outsiders only.",
        "Lyra limits its directors to three terms.",
    ),
)
PAY_STUDY = Source(
    "https://journal.example/pay-study",
    date(2026, 9, 28),
    "board",
    (
        "Orion puts executive pay to a binding vote.",
        "Vega can claw back bonuses for three years.",
        "Lyra pays its directors in shares.",
    ),
)
YEARBOOK = Source(
    "https://licensed.example/yearbook",
    date(2026, 1, 15),
    "ratings",
    (
        "Orion is rated A for oversight.",
        "Vega is rated B for oversight.",
        "Lyra is rated A for disclosure.",
    ),
)
OLD_NEWS = Source(
    "https://journal.example/2019/orion-reshuffle",
    date(2019, 2, 11),
    "news",
    ("Orion is looking for a new chair.",),
)
OLDER_NEWS = Source(
    "https://journal.example/2017/orion-listing",
    date(2017, 8, 3),
    "news",
    ("Orion plans to list its shares.",),
)
RUMOUR = Source(
    "https://rumours.example/orion",
    date(2026, 9, 1),
    "rumours",
    ("Orion is said to be losing two directors.",),
)
SOURCES = (
    ORION_FILING, VEGA_FILING, LYRA_FILING, SURVEY, PAY_STUDY, YEARBOOK, OLD_NEWS, OLDER_NEWS,
    RUMOUR,
)  # fmt: skip


class Library:
    """A fake search service. A real agent would have an API client here."""

    async def sources_on(self, competitor: str, trouble: str | None = None) -> list[Source]:
        # Only the second competitor's search fails, so that the run has some evidence by then.
        if competitor == "Vega" and trouble == "down":
            raise TransientError("The search service answered 503.")
        if competitor == "Vega" and trouble == "slow":
            await asyncio.sleep(SLOW_SEARCH_S)
        return [source for source in SOURCES if source.about(competitor)]

    async def fetch(self, url: str) -> Source:
        for source in SOURCES:
            if source.url == url:
                return source
        raise ToolError("There is no such page.")


@asynccontextmanager
async def open_library() -> AsyncIterator[Library]:
    yield Library()
