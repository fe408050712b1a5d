"""Runs and handoffs, a page at a time. No script takes longer as more are stored."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any, Generic, NamedTuple, TypeVar

from roundsman.core.errors import Rejected, StoreUnavailable
from roundsman.core.log.states import REASONS
from roundsman.core.views.metrics import SearchKind, observed
from roundsman.core.views.summary import HandoffSummary
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.lists.names import Names
from roundsman.store.lists.search import Search
from roundsman.store.redis.database import AT_ONCE, Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.runs import PAGE, Runs

T = TypeVar("T")

MAX_LOOKED_AT = 5 * PAGE
"""How many handoffs or prompts a page reads. Then it comes back short, with a cursor."""
MAX_SLICES = 400
"""Likewise, how many times it runs read_runs.lua."""
EVERY_RUN = Search()
_CURSOR = re.compile(r"[0-9]{1,16}(\.[0-9]{1,20})?")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True)
class Query:
    """The filters of `Lists.runs`."""

    tenant: str | None = None
    agent: str | None = None
    state: str | None = None
    search: Search = EVERY_RUN


class Group(NamedTuple):
    """Open handoffs that have one cause."""

    oldest: HandoffSummary
    size: int


class _Slice(Reply):
    runs: list[RunHeader]
    unsure: set[str]
    """The ids of those whose prompt must be read, to know whether it has the text."""
    cursor: str | None = None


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


async def first_items(
    read_page: Callable[..., Awaitable[Page[T]]], limit: int, per_page: int | None = None
) -> list[T]:
    """Up to `limit` items. A page that comes short need not be the last."""
    found: list[T] = []
    cursor = None
    while len(found) < limit:
        page = await read_page(cursor=cursor, limit=min(per_page or limit, limit - len(found)))
        found += page.items
        if (cursor := page.next_cursor) is None:
            break
    return found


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

    @property
    def names(self) -> Names:
        return Names(self.db)

    async def runs(
        self,
        *,
        tenant: str | None = None,
        agent: str | None = None,
        state: str | None = None,
        search: Search = EVERY_RUN,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page[RunHeader]:
        """Newest first. `state` is a live state, a reason, or `live`."""
        facets = [f"agent:{_plain(agent)}"] if agent else []
        if state:
            facets.append(f"state:{state if state in REASONS else 'live'}")
        args: dict[str, Any] = {
            "lists": [f"{scope_of(tenant)}:{facet}" for facet in facets or ["all"]],
            "state": _plain(state) if state and state != "live" else None,
            **search.args,
        }
        found: list[RunHeader] = []
        began_ms, prompts_read = self.db.clock.now_ms(), 0
        for _ in range(MAX_SLICES):
            # Prompts that have to be read are read together.
            most = min(PAGE + 1, max(limit + 1 - len(found), AT_ONCE if search.text else 1))
            below = checked_cursor(cursor) if cursor else None
            part = await self.db.run("lists/read_runs", _Slice, below=below, most=most, **args)
            found += await self._confirmed(part, search)
            cursor, prompts_read = part.cursor, prompts_read + len(part.unsure)
            if cursor is None or len(found) >= limit or prompts_read >= MAX_LOOKED_AT:
                break
        if search.kind:
            await self._count_search(search.kind, self.db.clock.now_ms() - began_ms, prompts_read)
        if len(found) > limit:
            return Page(found[:limit], str(found[limit - 1].serial))
        return Page(found, cursor)

    async def runs_of_any(
        self, queries: list[Query], *, cursor: str | None = None, limit: int = 50
    ) -> Page[RunHeader]:
        """The runs that match at least one query, newest first."""
        pages = [await self.runs(**vars(each), cursor=cursor, limit=limit) for each in queries]
        # A cursor is a serial number. Below the highest, some query has not looked yet.
        floor = max(int(page.next_cursor or 0) for page in pages)
        found = {run.serial: run for page in pages for run in page.items if run.serial >= floor}
        serials = sorted(found, reverse=True)
        if len(serials) > limit:
            floor = serials[limit - 1]
        return Page([found[serial] for serial in serials[:limit]], str(floor) if floor else None)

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

    async def count_handoffs(
        self, *, tenant: str | None = None, group: str | None = None, agent: str | None = None
    ) -> int:
        """The open handoffs of a group, or else of an agent, or else all."""
        facets = {"group": group, "agent": agent}
        facet = next((f"{name}:{_plain(value)}" for name, value in facets.items() if value), "all")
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

    async def _confirmed(self, part: _Slice, search: Search) -> list[RunHeader]:
        unsure = [run for run in part.runs if run.id in part.unsure]
        has_text = await self.db.each(partial(search.is_in_prompt, Runs(self.db)), unsure)
        ruled_out = {run.id for run, has in zip(unsure, has_text, strict=True) if not has}
        return [run for run in part.runs if run.id not in ruled_out]

    async def _count_search(self, kind: SearchKind, ms: int, prompts_read: int) -> None:
        amounts = [*observed("search", kind, ms), (("search_prompts_read",), prompts_read)]
        counts = {SERIES_SEPARATOR.join(series): amount for series, amount in amounts if amount}
        with suppress(StoreUnavailable):  # a Redis that refuses writes can still be searched
            await self.db.run("lists/count_search", NoneType, counts=counts)

    async def _read_handoffs(
        self, tenant: str | None, facet: str, cursor: str | None, most: int
    ) -> list[_Row]:
        scope, after = scope_of(tenant), f"({checked_cursor(cursor)}" if cursor else "-inf"
        return await self.db.run(
            "lists/read_handoffs", list[_Row], scope=scope, facet=facet, after=after, most=most
        )


def checked_cursor(cursor: str) -> str:
    if not _CURSOR.fullmatch(cursor):
        raise Rejected("invalid_cursor", f"{cursor!r} is not the cursor of a page.")
    return cursor


def _plain(name: str) -> str:
    """No stored name needs escaping, so one that does matches nothing."""
    return ascii(name)[1:-1]


def _matches(item: object, wanted: dict[str, str | None]) -> bool:
    return all(not value or value == getattr(item, name) for name, value in wanted.items())
