"""Short-lived tokens that let a web page follow, message and answer one run."""

import secrets
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from roundsman.core.errors import Rejected
from roundsman.core.values import FORMAT, Data
from roundsman.core.views.public import VISITOR
from roundsman.store.access.tokens import Right, Token, Tokens, hash_of
from roundsman.store.formats import dump, parse
from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.runs import Runs

PREFIX = "rmr_"
DEFAULT_TTL_S = 3600
MAX_TTL_S = 7 * 86_400


class Minted(NamedTuple):
    secret: str
    expires_ms: int


class _Grant(Data):
    """What is stored under a run token's hash. It outlives an erasure, so it has no content."""

    format: int = FORMAT
    run_id: str
    serial: int
    """A run that is erased and imported again has its old id, but a new serial number."""
    expires_ms: int
    issuer_hash: str | None


@dataclass(frozen=True)
class RunToken:
    """A run token that is valid now."""

    hash: str
    run_id: str
    tenant: str
    expires_ms: int
    issuer: str | None
    """The name of the token that minted it, if it was minted over HTTP."""

    name: ClassVar[str] = VISITOR
    role: ClassVar[str] = "visitor"

    def may(self, right: Right) -> bool:
        return right in ("follow", "reply")

    def sees(self, tenant: str) -> bool:
        return tenant == self.tenant


@dataclass(frozen=True)
class RunTokens:
    tokens: Tokens

    @property
    def db(self) -> Database:
        return self.tokens.db

    async def mint(self, run: RunHeader, ttl_s: float, issuer: Token | None = None) -> Minted:
        """Make a token. Only its hash is stored, and only until it expires."""
        if type(ttl_s) not in (int, float) or not 1 <= ttl_s <= MAX_TTL_S:
            raise Rejected("invalid_ttl", f"ttl_s must be from 1 to {MAX_TTL_S} seconds (7 days).")
        run.check_is_root()
        secret, ttl_ms = PREFIX + secrets.token_urlsafe(32), round(ttl_s * 1000)
        grant = _Grant(
            run_id=run.id,
            serial=run.serial,
            expires_ms=self.db.clock.now_ms() + ttl_ms,
            issuer_hash=issuer.hash if issuer else None,
        )
        await self.db.call("SET", self._key(hash_of(secret)), dump(grant), "PX", ttl_ms)
        return Minted(secret, grant.expires_ms)

    async def check(self, secret: str) -> RunToken | None:
        return await self.by_hash(hash_of(secret))

    async def by_hash(self, hash: str) -> RunToken | None:
        """The token, unless it has expired, its run was erased, or its issuer was revoked."""
        if (stored := await self.db.call("GET", self._key(hash))) is None:
            return None
        grant, issuer = parse(_Grant, stored), None
        if grant.issuer_hash and not (issuer := await self.tokens.by_hash(grant.issuer_hash)):
            return None
        for run in await Runs(self.db).headers([grant.run_id]):
            if run.serial == grant.serial and self.db.clock.now_ms() < grant.expires_ms:
                name = issuer.name if issuer else None
                return RunToken(hash, run.id, run.tenant, grant.expires_ms, name)
        return None

    def _key(self, hash: str) -> str:
        return self.db.key("pass_", f"run:{hash}")
