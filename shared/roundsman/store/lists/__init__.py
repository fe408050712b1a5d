"""Runs and handoffs, a page at a time. A page costs the same however many are stored."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from roundsman.core.errors import Rejected
from roundsman.core.log.states import REASONS
from roundsman.core.views.summary import HandoffSummary
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.runs import PAGE, Runs

T = TypeVar("T")

MAX_LOOKED_AT = 5 * PAGE
"""One index serves each page. With a second filter, a page may come back short, with a cursor."""
_ABOVE_EVERY_SERIAL = str(2**53)
_CURSOR = re.compile(r"[0-9]{1,16}(\.[0-9]{1,20})?")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


class Group(NamedTuple):
    """Open handoffs that have one cause."""

    oldest: HandoffSummary
    size: int


class _Row(Reply):
    oldest: str
    filed_under: str
    """The group that it was listed in. An earlier release may have chosen that."""
    size: int
    cursor: str

    @property
    def group(self) -> Group:
        oldest = parse(HandoffSummary, self.oldest)
        return Group(oldest.model_copy(update={"group": self.filed_under}), self.size)


async def every_item(read_page: Callable[..., Awaitable[Page[T]]]) -> AsyncIterator[T]:
    """Follow a list's cursor to its end."""
    cursor = None
    while True:
        page = await read_page(cursor=cursor, limit=PAGE)
        for item in page.items:
            yield item
        if (cursor := page.next_cursor) is None:
            return


@dataclass(frozen=True)
class Lists:
    db: Database

    async def runs(
        self,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        state: str | None = None,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page[RunHeader]:
        """Newest first. `state` is a live state, a reason, or `live`."""
        if state:
            facet = f"state:{state if state in REASONS else 'live'}"
        else:
            facet = f"agent:{_plain(agent)}" if agent else "all"
        # What the index leaves to be checked.
        wanted = {"agent": state and agent, "state": None if facet == f"state:{state}" else state}
        found: list[RunHeader] = []
        for _ in range(MAX_LOOKED_AT // PAGE):
            most = PAGE if any(wanted.values()) else min(PAGE, limit + 1)
            page = await self._read_runs(tenant, facet, cursor, most)
            for header in page:
                if len(found) == limit:
                    return Page(found, cursor)
                cursor = str(header.serial)
                if _matches(header, wanted):
                    found.append(header)
            if len(page) < most:
                return Page(found, None)
        return Page(found, cursor)

    async def handoffs(
        self,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        reason: str | None = None,
        group: str | None = None,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page[HandoffSummary]:
        """Oldest first."""
        facets = {"group": group, "reason": reason, "agent": agent}
        for name, value in {**facets, "tenant": tenant}.items():
            if value == "":  # such as an unset variable, which must not widen a bulk action
                raise Rejected("invalid_filter", f"The {name} to filter by is empty.")
        facet = next((f"{name}:{_plain(value)}" for name, value in facets.items() if value), "all")
        found: list[HandoffSummary] = []
        for _ in range(MAX_LOOKED_AT // PAGE):
            rows = await self._read_handoffs(tenant, facet, cursor, PAGE)
            for row in rows:
                if len(found) == limit:
                    return Page(found, cursor)
                cursor = row.cursor
                if _matches(summary := row.group.oldest, {"reason": reason, "agent": agent}):
                    found.append(summary)
            if len(rows) < PAGE:
                return Page(found, None)
        return Page(found, cursor)

    async def groups(
        self, *, tenant: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Page[Group]:
        """Every open handoff, oldest first, with those of one cause as one row."""
        rows = await self._read_handoffs(tenant, "groups", cursor, limit + 1)
        next_cursor = rows[limit - 1].cursor if len(rows) > limit else None
        return Page([row.group for row in rows[:limit]], next_cursor)

    async def count_handoffs(self, *, tenant: str | None = None, group: str | None = None) -> int:
        facet = f"group:{_plain(group)}" if group else "all"
        index = self.db.key("handoffs", f"{scope_of(tenant)}:{facet}")
        return int(await self.db.call("ZCARD", index))

    async def handoffs_below(self, run_id: str) -> list[RunHeader]:
        """The descendants that keep a run waiting until a person decides."""
        call, found, parents = self.db.call, [], [run_id]
        for parent in parents:
            if children := await call("SMEMBERS", self.db.key("children", parent)):
                headers = await Runs(self.db).headers(children)
                found += [header for header in headers if header.handoff and not header.is_over]
                parents += [header.id for header in headers if header.state == "waiting"]
        return sorted(found, key=lambda header: header.serial)

    async def _read_runs(
        self, tenant: str | None, facet: str, cursor: str | None, most: int
    ) -> list[RunHeader]:
        name, below = f"{scope_of(tenant)}:{facet}", _checked(cursor or _ABOVE_EVERY_SERIAL)
        return await self.db.run(
            "lists/read_runs", list[RunHeader], list=name, below=below, most=most
        )

    async def _read_handoffs(
        self, tenant: str | None, facet: str, cursor: str | None, most: int
    ) -> list[_Row]:
        scope, after = scope_of(tenant), f"({_checked(cursor)}" if cursor else "-inf"
        return await self.db.run(
            "lists/read_handoffs", list[_Row], scope=scope, facet=facet, after=after, most=most
        )


def _checked(cursor: str) -> str:
    if not _CURSOR.fullmatch(cursor):
        raise Rejected("invalid_cursor", f"{cursor!r} is not the cursor of a page.")
    return cursor


def _plain(name: str) -> str:
    """No stored name needs escaping, so one that does matches nothing."""
    return ascii(name)[1:-1]


def _matches(item: object, wanted: dict[str, str | None]) -> bool:
    return all(not value or value == getattr(item, name) for name, value in wanted.items())
