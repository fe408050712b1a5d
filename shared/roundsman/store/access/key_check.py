"""Makes sure that a process has the same secret key as the rest of its fleet."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from roundsman.core.errors import Rejected, SetupError
from roundsman.core.values import FORMAT, Data
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.access.vault import Cipher, StoredCredential, Vault, decrypt, encrypt
from roundsman.store.formats import dump, parse
from roundsman.store.redis.database import Database

_PURPOSE = b"earlier keys"


class CheckValue(Data):
    """The keys that the fleet had before, encrypted. Only its present key opens them."""

    format: int = FORMAT
    salt: str
    earlier_keys: str = Field(repr=False)

    @classmethod
    def of(cls, key: str, earlier: Sequence[str]) -> "CheckValue":
        salt = secrets.token_hex(16)
        sealed = encrypt(_stretched(key, salt), json.dumps(earlier).encode(), _PURPOSE)
        return cls(salt=salt, earlier_keys=sealed)

    def open(self, key: str) -> list[str] | None:
        """That key and the earlier ones, newest first. None if it is not the fleet's."""
        plain = decrypt(_stretched(key, self.salt), self.earlier_keys, _PURPOSE)
        return None if plain is None else [key, *json.loads(plain)]


@dataclass(frozen=True)
class KeyCheck:
    db: Database

    async def join(self, settings: Settings) -> list[str]:
        """Return the fleet's keys, newest first. The first process to ask decides the key."""
        key, stored = fleet_key(settings), await self._stored()
        if not stored and await self._keys(key, stored):
            stored = await self._swap(stored, CheckValue.of(key, []))
        if keys := await self._keys(key, stored):
            return keys
        why = "ROUNDSMAN_SECRET_KEY is not the key that this fleet uses."
        if not settings.secret_key:
            why = f"ROUNDSMAN_SECRET_KEY is not set, and the key in {settings.home} is "
            why += "not the one that this fleet uses."
        raise SetupError(
            f"{why} Set it to the fleet's key: if none was ever set, that is in secret.key in the "
            "first worker's home. To replace an old or lost key, run `roundsman vault change-key`."
        )

    async def change(self, settings: Settings, old_key: str | None) -> list[StoredCredential]:
        """Make this process's key the fleet's. Return the credentials that it does not open.

        The check value changes last, so a change that was cut short can be run again.
        """
        key, stored = fleet_key(settings), await self._stored()
        known = await self._keys(key, stored) if stored else None
        if old_key is not None and not known:
            known = await self._keys(old_key, stored)
            if not known:
                raise SetupError("The old key is not the fleet's. If that is lost, pass --lost.")
        earlier = [each for each in known or () if each != key]
        unreadable = await self._encrypt_vault_again(key, earlier)
        new = CheckValue.of(key, earlier)
        if await self._swap(stored, new) != dump(new):
            raise Rejected("conflict", "Another process has just set the fleet's key: try again.")
        return unreadable

    async def _keys(self, key: str, stored: str) -> list[str] | None:
        if stored:
            return parse(CheckValue, stored).open(key)
        # A store may be older than its check value. Then its credentials show which key is right.
        entries, cipher = await Vault(self.db).all(), Cipher(key)
        return [key] if not entries or any(map(cipher.opens, entries)) else None

    async def _encrypt_vault_again(
        self, key: str, earlier: Sequence[str]
    ) -> list[StoredCredential]:
        vault, new, unreadable = Vault(self.db), Cipher(key), []
        ciphers = [new, *map(Cipher, earlier)]

        async def encrypt_again(entry: StoredCredential) -> None:
            if not (cipher := next((each for each in ciphers if each.opens(entry)), None)):
                unreadable.append(entry)
                return
            credential = cipher.open(entry.tenant, entry.server, entry)
            sealed = new.seal(entry.tenant, entry.server, credential, 0).sealed
            await vault.put(entry.model_copy(update={"sealed": sealed}), replacing=entry)

        await self.db.each(encrypt_again, await vault.all())
        return unreadable

    async def _stored(self) -> str:
        return await self.db.call("GET", self.db.key("key_check")) or ""

    async def _swap(self, stored: str, new: CheckValue) -> str:
        """Replace the check value if it is still `stored`. Return the one that then stands."""
        return await self.db.run("access/swap_key_check", str, stored, dump(new), durable=True)


def _stretched(key: str, salt: str) -> bytes:
    """Slow on purpose, so that the check value is no shortcut to guessing a weak key."""
    return hashlib.scrypt(key.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=32)
