"""Text that was typed into the console, kept while its writer signs in again.

Only a browser that has signed in before may leave any, so that strangers cannot fill the store.
"""

from dataclasses import dataclass

from roundsman.core.values import FORMAT, digest
from roundsman.store.redis.database import Database

KEPT_S = 1800
MAX_PAGES = 10


@dataclass(frozen=True)
class Drafts:
    """The drafts of one browser, by page. The console encrypts them."""

    db: Database
    browser: str
    """The hash of the secret in its cookie."""

    async def allow(self, ttl_s: int) -> None:
        await self.db.call("SET", self.db.key("pass_", self._id("browser")), FORMAT, "EX", ttl_s)

    async def is_allowed(self) -> bool:
        return bool(await self.db.call("EXISTS", self.db.key("pass_", self._id("browser"))))

    async def keep(self, page: str, text: str) -> bool:
        """Return False if the browser is unknown, or has too many."""
        return await self.db.run(
            "access/keep_draft",
            bool,
            text,
            browser=self._id("browser"),
            drafts=self._id("drafts"),
            page=digest(page),
            max_pages=MAX_PAGES,
            kept_s=KEPT_S,
        )

    async def read(self, page: str) -> str | None:
        drafts = self.db.key("pass_", self._id("drafts"))
        text: str | None = await self.db.call("HGET", drafts, digest(page))
        return text

    async def forget(self) -> None:
        await self.db.call("DEL", self.db.key("pass_", self._id("drafts")))

    def _id(self, kind: str) -> str:
        return f"{kind}:{self.browser}"
