"""Compresses finished runs inside Redis. It moves their texts as they are, and parses none."""

import zlib
from collections.abc import Sequence
from types import NoneType

from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.retention.cold import compute
from roundsman.store.store import Store

BATCH = 50
ZLIB_LEVEL = 3
"""The best of its fast levels."""


class _Copy(Reply):
    id: str
    op: str
    log_items: int
    text: str


async def pack_some(store: Store, after_ms: int) -> int:
    """Pack one batch of the trees that have been finished for so long. Return how many."""
    db, trees = store.db, await store.retention.take_due(after_ms, BATCH)
    ids = [id for tree in trees for id in tree.ids]
    while ids:
        copies = await db.run("retention/copy", list[_Copy | None], ids=ids[:BATCH])
        await _pack(db, [copy for copy in copies if copy])
        del ids[: len(copies)]
    if roots := [{"id": t.ids[0], "version": t.version, "ended_ms": t.ended_ms} for t in trees]:
        await db.run("retention/finish_packing", NoneType, roots=roots)
    return len(trees)


async def _pack(db: Database, copies: Sequence[_Copy]) -> None:
    def compress() -> list[bytes]:
        return [zlib.compress(copy.text.encode(), ZLIB_LEVEL) for copy in copies]

    packed = await compute(db, compress, sum(len(copy.text) for copy in copies))
    copied = [copy.model_dump(exclude={"text"}) for copy in copies]
    await db.run("retention/pack", NoneType, *packed, copies=copied)
