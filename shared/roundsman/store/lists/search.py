"""A search for runs by tag, text and date."""

from dataclasses import dataclass, field
from typing import Self

from roundsman.core.errors import Rejected
from roundsman.core.moments import checked_moment
from roundsman.core.tags import checked_tags
from roundsman.core.values import Json, encodable
from roundsman.core.views.metrics import SearchKind
from roundsman.store.header import RunHeader
from roundsman.store.runs import Runs
from roundsman.store.texts import folded, probes

MAX_TEXT_CHARS = 1000


@dataclass(frozen=True)
class Search:
    tags: dict[str, str] = field(default_factory=dict)
    text: str | None = None
    """It is folded."""
    since_ms: int | None = None
    until_ms: int | None = None

    @classmethod
    def of(cls, *, tags: object, text: object, since: object, until: object) -> Self:
        """Check what a user gave. None is no filter."""
        return cls(
            tags={} if tags is None else checked_tags(tags),
            text=None if text is None else checked_text(text),
            since_ms=None if since is None else checked_moment(since, "since"),
            until_ms=None if until is None else checked_moment(until, "until"),
        )

    @property
    def kind(self) -> SearchKind | None:
        """Its label in the metrics. None for a plain list."""
        if self.text:
            return "text"
        if self.tags:
            return "tag"
        return None if self.since_ms is None and self.until_ms is None else "date"

    @property
    def args(self) -> dict[str, Json]:
        """What read_runs.lua needs of it."""
        return vars(self) | {"probes": self.text and probes(self.text)}

    async def is_in_prompt(self, runs: Runs, run: RunHeader) -> bool:
        """Whether the run's prompt has the text. It may have to read the archive."""
        assert self.text is not None
        if self.text in folded(run.title.removesuffix("…")):
            return True
        try:
            return self.text in folded((await runs.job(run.id)).prompt)
        except Rejected:  # it was erased meanwhile
            return False


def checked_text(text: object) -> str:
    """The text to search for, folded."""
    fits = isinstance(text, str) and len(text) <= MAX_TEXT_CHARS
    if fits and (wanted := folded(encodable(str(text)))):
        return wanted
    message = f"The text to search for must be 1 to {MAX_TEXT_CHARS} characters, and not blank."
    raise Rejected("invalid_filter", message)
