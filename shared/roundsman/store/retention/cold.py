"""Cold runs, which are packed or archived. Reading one writes nothing to Redis."""

from collections.abc import Awaitable, Callable
from functools import partial
from types import NoneType
from typing import Annotated, NamedTuple, TypeVar

from pydantic import BeforeValidator

from roundsman.core.views.snapshot import Snapshot
from roundsman.store.content import Content
from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.redis.sockets import as_bytes
from roundsman.store.retention import Retention

T = TypeVar("T")

CACHED_CHARS = 8_000_000
QUICK_BYTES = 250_000


class _Packed(Reply):
    packed: Annotated[bytes, BeforeValidator(as_bytes)] = b""


class _Loaded(NamedTuple):
    """What is read in one piece: a packed run, or an archived tree."""

    runs: dict[str, Content]
    chars: int


class ColdRuns:
    """Reads cold runs, and keeps the latest, since a log is read a page at a time."""

    def __init__(
        self, db: Database, header_of: Callable[[str], Awaitable[RunHeader | None]]
    ) -> None:
        self._db, self._header_of = db, header_of
        self._cache: dict[tuple[object, ...], _Loaded] = {}

    async def content(self, run: RunHeader) -> Content | None:
        """None if the run has moved, or was erased, since its header was read."""
        holder = await self._header_of(run.root_id) if run.archived and run.parent_id else run
        if holder is None or holder.archived != run.archived:
            return None
        runs = await self._load(holder)
        return runs[run.id] if runs else None

    async def restore(self, root_id: str) -> None:
        """Make a run ready for a commit, if it is cold. Packed descendants stay packed."""
        while (root := await self._header_of(root_id)) and root.is_cold:
            if runs := await self._load(root):
                await self._write_back(root, runs)

    async def _write_back(self, root: RunHeader, runs: dict[str, Content]) -> None:
        def payloads() -> list[str]:
            return [text for content in runs.values() for text in content.payloads()]

        await self._db.run(
            "retention/restore",
            NoneType,
            *await compute(self._db, payloads, sum(content.chars for content in runs.values())),
            runs=[{"id": id, "sizes": content.sizes()} for id, content in runs.items()],
            version=root.version,
            archived=root.archived,
        )

    async def _load(self, holder: RunHeader) -> dict[str, Content] | None:
        name = (holder.id, holder.serial, holder.version, holder.op, holder.archived)
        if not (loaded := self._cache.pop(name, None)):
            read = self._read_archived if holder.archived else self._read_packed
            if not (runs := await read(holder)):
                return None
            loaded = _Loaded(runs, sum(content.chars for content in runs.values()))
            self._make_room(loaded.chars)
        self._cache[name] = loaded
        return loaded.runs

    def _make_room(self, chars: int) -> None:
        for name, loaded in reversed(self._cache.copy().items()):  # threads may share the cache
            if (chars := chars + loaded.chars) > CACHED_CHARS:
                self._cache.pop(name, None)

    async def _read_packed(self, run: RunHeader) -> dict[str, Content] | None:
        reply = await self._db.run("retention/read_packed", _Packed, id=run.id, version=run.version)
        if not (packed := reply.packed):
            return None
        return {run.id: await compute(self._db, partial(Content.unpack, packed), len(packed))}

    async def _read_archived(self, root: RunHeader) -> dict[str, Content]:
        snapshot = await Retention(self._db).read_archived(root)
        return await self._db.offload(partial(_contents_of, snapshot))


async def compute(db: Database, work: Callable[[], T], size: int) -> T:
    """Do work on so many bytes. For a few, a thread would cost more than the work."""
    return work() if size <= QUICK_BYTES else await db.offload(work)


def _contents_of(snapshot: Snapshot) -> dict[str, Content]:
    rebuilt = ((copy, *copy.rebuild()) for copy in snapshot.runs)
    return {run.id: Content.of(copy, packets) for copy, run, packets in rebuilt}
