"""The notes of one tenant in one memory."""

from dataclasses import dataclass

from roundsman.core.values import FORMAT, Data
from roundsman.store.formats import dump, parse
from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database, pairs


class Note(Data):
    format: int = FORMAT
    text: str
    run_id: str
    """Its writer, so that erasing that run erases the note."""
    at_ms: int


@dataclass(frozen=True)
class Notes:
    db: Database
    tenant: str
    memory: str

    async def write(self, title: str, note: Note, *, max_notes: int, max_bytes: int) -> bool:
        """False if there is no room."""
        return await self._change(title, dump(note), max_notes=max_notes, max_bytes=max_bytes)

    async def delete(self, title: str) -> None:
        await self._change(title)

    async def read(self, title: str) -> Note | None:
        json = await self.db.connection.call("HGET", self._key, title)
        return None if json is None else parse(Note, json)

    async def all(self) -> dict[str, Note]:
        stored = pairs(await self.db.connection.call("HGETALL", self._key))
        return {title: parse(Note, json) for title, json in stored.items()}

    @property
    def _key(self) -> str:
        return self.db.key("memory", f"{scope_of(self.tenant)}:{self.memory}")

    async def _change(self, *payloads: str, **bounds: int) -> bool:
        where = {"scope": scope_of(self.tenant), "memory": self.memory}
        (done,) = await self.db.run("note", *payloads, durable=True, **where, **bounds)
        return bool(done)
