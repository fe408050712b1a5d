"""The notes of `Memory()`. Each tenant has its own in each memory."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from roundsman.core.values import FORMAT, Data
from roundsman.store.formats import dump, parse
from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.sockets import pairs


class Note(Data):
    format: int = FORMAT
    text: str
    run_id: str
    """The run that wrote it, so that erasing that run erases the note."""
    at_ms: int


@dataclass(frozen=True)
class Notes:
    db: Database

    async def write(
        self, tenant: str, memory: str, title: str, note: Note | None, **limits: int
    ) -> bool:
        """Store a note, or with None delete it. False if it would pass one of the two limits."""
        return await self.db.run(
            "toolsets/write_note",
            bool,
            *((title, dump(note)) if note else (title,)),
            durable=True,
            scope=scope_of(tenant),
            memory=memory,
            **limits,
        )

    async def get(self, tenant: str, memory: str, title: str) -> Note | None:
        stored = await self.db.call("HGET", self._key(tenant, memory), title)
        return None if stored is None else parse(Note, stored)

    async def read(self, tenant: str, memory: str) -> dict[str, Note]:
        """Every note, by its title."""
        stored = await self.db.call("HGETALL", self._key(tenant, memory))
        return {title: parse(Note, json) for title, json in pairs(stored).items()}

    async def erase(self, tenant: str, written_by: Collection[str] | None = None) -> None:
        for memory in await self.db.call("SMEMBERS", self.db.key("memories", scope_of(tenant))):
            notes = (await self.read(tenant, memory)).items()
            titles = [t for t, note in notes if written_by is None or note.run_id in written_by]
            await self.db.each(partial(self.write, tenant, memory, note=None), titles)

    def _key(self, tenant: str, memory: str) -> str:
        return self.db.key("memory", f"{scope_of(tenant)}:{memory}")
