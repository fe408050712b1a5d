"""Bearer tokens and console sessions. The store has only their hashes."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from roundsman.core.errors import Rejected, in_one_line
from roundsman.core.tenants import checked_tenant
from roundsman.core.values import FORMAT, Data, as_datetime
from roundsman.store.access.drafts import Drafts
from roundsman.store.formats import dump, parse
from roundsman.store.redis.database import Database

Role = Literal["submit", "oncall", "admin"]
Right = Literal[
    "follow",  # a run's state, events and ending
    "reply",  # its messages and answers
    "read",
    "submit",
    "send",
    "cancel",
    "handoffs",
    "schedules",
    "usage",
    "administer",
]
PassKind = Literal["link", "session"]

_OF_EVERY_ROLE: set[Right] = {"follow", "reply", "read", "send", "cancel", "usage"}
RIGHTS: dict[Role, set[Right]] = {
    "submit": _OF_EVERY_ROLE | {"submit"},
    "oncall": _OF_EVERY_ROLE | {"handoffs", "schedules"},
    "admin": _OF_EVERY_ROLE | {"submit", "handoffs", "schedules", "administer"},
}


class Token(Data):
    """An access token: its holder's name, role and tenant."""

    format: int = FORMAT
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}$")]
    role: Role
    tenant: str | None
    """None for every tenant."""
    created_at: datetime
    hash: str = Field(repr=False)

    def may(self, right: Right) -> bool:
        return right in RIGHTS[self.role]

    def sees(self, tenant: str) -> bool:
        return self.tenant in (None, tenant)


class Person(Token):
    """Someone who came by single sign-on. They are stored only in their session."""

    name: str
    """It has a space, so no token has the same."""
    hash: str = Field("", repr=False)
    rules: str
    """The version of the rules that let them in."""


@dataclass(frozen=True)
class Tokens:
    db: Database

    async def create(self, name: str, role: str, tenant: str | None = None) -> str:
        """Create a token, and return its secret. Only the hash is stored."""
        secret = f"rm_{secrets.token_urlsafe(32)}"
        fields = {
            "name": name,
            "role": role,
            "tenant": None if tenant is None else checked_tenant(tenant),
        }
        made = {"created_at": as_datetime(self.db.clock.now_ms()), "hash": hash_of(secret)}
        try:
            token = Token.model_validate(fields | made)
        except ValidationError as error:
            raise Rejected("invalid_token", f"Bad token: {in_one_line(error)}.") from None
        if not await self.db.run(
            "access/create_token", bool, dump(token), durable=True, name=name, hash=token.hash
        ):
            raise Rejected("name_taken", f"A token is already named {name}.")
        return secret

    async def all(self) -> list[Token]:
        stored = await self.db.call("HVALS", self.db.key("tokens"))
        return sorted((parse(Token, json) for json in stored), key=lambda token: token.name)

    async def revoke(self, name: str) -> None:
        """Revoke a token, with its sessions and sign-in links."""
        if not await self.db.run("access/revoke_token", bool, durable=True, name=ascii(name)[1:-1]):
            raise Rejected("no_such_token", f"No token is named {name!r}.")

    async def check(self, secret: str) -> Token | None:
        return await self.by_hash(hash_of(secret))

    async def by_hash(self, hash: str) -> Token | None:
        """The token, unless it was revoked. A long stream checks this from time to time."""
        stored = await self.db.call("HGET", self.db.key("tokens"), hash)
        return None if stored is None else parse(Token, stored)

    async def issue_pass(self, token: Token, kind: PassKind, ttl_s: int) -> str:
        """A short-lived secret for the token: a sign-in link or a session."""
        secret = secrets.token_urlsafe(32)
        value = dump(token) if isinstance(token, Person) else f"{FORMAT}:{token.hash}"
        await self.db.call("SET", self._pass_key(kind, secret), value, "EX", ttl_s)
        return secret

    async def check_pass(self, kind: PassKind, secret: str, *, spend: bool = False) -> Token | None:
        command = "GETDEL" if spend else "GET"
        value = await self.db.call(command, self._pass_key(kind, secret))
        if value is None:
            return None
        if value.startswith("{"):
            return parse(Person, value)
        return await self.by_hash(value.partition(":")[2])

    def drafts(self, browser_secret: str) -> Drafts:
        return Drafts(self.db, hash_of(browser_secret))

    def _pass_key(self, kind: PassKind, secret: str) -> str:
        return self.db.key("pass_", f"{kind}:{hash_of(secret)}")


def hash_of(secret: str) -> str:
    # The secrets are random and long, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
