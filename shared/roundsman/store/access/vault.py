"""Tenants' credentials, encrypted. Each opens only for its own tenant and server."""

import base64
import hmac
import json
import secrets
from dataclasses import dataclass
from datetime import datetime
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from roundsman.core.errors import Rejected, SetupError
from roundsman.core.tenants import checked_tenant
from roundsman.core.values import FORMAT, Data, as_datetime, digest
from roundsman.runtime.credentials import Credential, server_id
from roundsman.runtime.extras import require
from roundsman.store.formats import dump, parse
from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


class StoredCredential(Data):
    """A credential as it is stored."""

    format: int = FORMAT
    tenant: str
    server: str
    kind: Literal["bearer", "oauth"]
    updated_at: datetime
    sealed: str = Field(repr=False)


class Cipher:
    """Encrypts and decrypts credentials under the fleet's key."""

    def __init__(self, fleet_key: str) -> None:
        self._key = hmac.digest(fleet_key.encode(), b"vault", "sha256")

    def seal(
        self, tenant: str, server: str, credential: Credential, now_ms: int
    ) -> StoredCredential:
        tenant, server = checked_tenant(tenant), _checked_server(server)
        plain = credential.model_dump_json().encode()
        return StoredCredential(
            tenant=tenant,
            server=server,
            kind="oauth" if credential.oauth else "bearer",
            updated_at=as_datetime(now_ms),
            sealed=encrypt(self._key, plain, _binding(tenant, server)),
        )

    def open(self, tenant: str, server: str, entry: StoredCredential) -> Credential:
        """Decrypt a credential, if it was encrypted for this tenant and server."""
        binding = _binding(tenant, server_id(server))
        plain = decrypt(self._key, entry.sealed, binding)
        # A refresh would be stored under the names in the entry, so those must agree too.
        if plain is None or binding != _binding(entry.tenant, entry.server):
            raise SetupError(
                "The tenant's credential does not open: it was altered, or set under another "
                "ROUNDSMAN_SECRET_KEY than this worker has."
            )
        return Credential.model_validate_json(plain)

    def opens(self, entry: StoredCredential) -> bool:
        return decrypt(self._key, entry.sealed, _binding(entry.tenant, entry.server)) is not None


def encrypt(key: bytes, plain: bytes, binding: bytes) -> str:
    nonce = secrets.token_bytes(NONCE_BYTES)
    return base64.b64encode(nonce + _aes(key).encrypt(nonce, plain, binding)).decode()


def decrypt(key: bytes, encrypted: str, binding: bytes) -> bytes | None:
    """The plain text, or None if it was altered, or the key or the binding differs."""
    aes = _aes(key)
    from cryptography.exceptions import InvalidTag

    try:
        sealed = base64.b64decode(encrypted)
        return aes.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], binding)
    except (InvalidTag, ValueError):
        return None


def _aes(key: bytes) -> "AESGCM":
    require("vault", "Encrypting a credential")
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


@dataclass(frozen=True)
class Vault:
    db: Database

    async def get(self, tenant: str, server: str) -> StoredCredential | None:
        stored = await self.db.call("HGET", self._key(tenant), server_id(server))
        return None if stored is None else parse(StoredCredential, stored)

    async def put(
        self, entry: StoredCredential, *, replacing: StoredCredential | None = None
    ) -> None:
        """Store a credential. With `replacing`, only if that one is still stored."""
        payloads = [dump(each) for each in (entry, replacing) if each]
        where = _where(entry.tenant, entry.server)
        await self.db.run("access/put_credential", NoneType, *payloads, durable=True, **where)

    async def all(self, tenant: str | None = None) -> list[StoredCredential]:
        call = self.db.call
        tenants = [tenant] if tenant else await call("SMEMBERS", self.db.key("vaults"))
        vaults = await self.db.each(lambda name: call("HVALS", self._key(name)), tenants)
        entries = (parse(StoredCredential, json) for vault in vaults for json in vault)
        return sorted(entries, key=lambda entry: (entry.tenant, entry.server))

    async def remove(self, tenant: str, server: str | None) -> None:
        """Remove one credential, or with no `server` all. A refresh under way brings none back."""
        tenant, server = checked_tenant(tenant), None if server is None else _checked_server(server)
        if server and await self.get(tenant, server) is None:
            raise Rejected("no_such_credential", f"{tenant} has no credential for {server}.")
        where = _where(tenant, server)
        await self.db.run("access/remove_credential", NoneType, durable=True, **where)

    async def lock(self, entry: StoredCredential, holder: str, for_ms: int) -> bool:
        """Take the right to refresh it. False if another has that, or has refreshed it already."""
        args = {**_where(entry.tenant, entry.server), "lock": digest(entry.sealed)}
        return await self.db.run(
            "access/lock_credential", bool, dump(entry), holder=holder, for_ms=for_ms, **args
        )

    async def unlock(self, entry: StoredCredential, holder: str) -> None:
        lock = digest(entry.sealed)
        await self.db.run("access/unlock_credential", NoneType, lock=lock, holder=holder)

    def _key(self, tenant: str) -> str:
        return self.db.key("vault", scope_of(tenant))


def _checked_server(server: str) -> str:
    try:
        return server_id(server)
    except ValueError as error:
        raise Rejected(
            "invalid_server", f"The server is not a plain name, so it {error}."
        ) from None


def _binding(tenant: str, server: str) -> bytes:
    return json.dumps([tenant, server]).encode()


def _where(tenant: str, server: str | None) -> dict[str, Any]:
    return {"tenant": tenant, "scope": scope_of(tenant), "server": server}
