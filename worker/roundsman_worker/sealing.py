"""Encrypts secret arguments, so that a call can outlive its worker and leave no secret stored."""

import base64
import hashlib
import json
import secrets
from functools import lru_cache
from typing import NamedTuple, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from roundsman.core import secret_paths
from roundsman.core.values import Json
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store

Hidden = dict[secret_paths.JsonPath, Json]

SEAL_FORMAT = 2


class _Seal(NamedTuple):
    secrets: Hidden
    originals: Hidden


class Sealer:
    def __init__(self, key: str | None = None, *earlier_keys: str) -> None:
        """With no key, nothing outside this process can open what it seals."""
        keys = (key or secrets.token_hex(), *earlier_keys)
        materials = [hashlib.sha512(each.encode()).digest() for each in keys]
        self._fernet = MultiFernet([Fernet(base64.urlsafe_b64encode(m[:32])) for m in materials])
        self.pepper = materials[-1][32:].hex()
        """Goes into each digest of a secret, so that none can be guessed. It outlasts a new key."""
        self._read = lru_cache(maxsize=4096)(self._decrypt)

    @classmethod
    async def joining(cls, store: Store, settings: Settings) -> Self:
        """Raises `SetupError` if this worker's key is not the fleet's.

        Every worker needs the key, whatever its agents: any call may turn out to hold a secret.
        """
        return cls(*await store.key_check.join(settings))

    def seal(self, secrets: Hidden, originals: Hidden) -> str:
        fields = {"secrets": list(secrets.items()), "originals": list(originals.items())}
        return self._fernet.encrypt(json.dumps({"format": SEAL_FORMAT, **fields}).encode()).decode()

    def open(self, sealed: str) -> Hidden:
        """The secrets in a call, by their place. Empty only if it was sealed under another key."""
        return self._read(sealed).secrets

    def originals(self, sealed: str) -> Hidden:
        """What the model wrote in each place that was masked."""
        return self._read(sealed).originals

    def seal_value(self, value: Json) -> str:
        return self.seal({}, {(): value})

    def open_value(self, sealed: str) -> Json:
        """None if it was sealed under another key. It may be large, so it is not cached."""
        return self._decrypt(sealed).originals.get(())

    def _decrypt(self, sealed: str) -> _Seal:
        try:
            fields = json.loads(self._fernet.decrypt(sealed))
        except InvalidToken:
            return _Seal({}, {})
        if isinstance(fields, list):  # format 1, which masked each such value whole
            fields = dict.fromkeys(_Seal._fields, fields)
        return _Seal(*({tuple(at): value for at, value in fields[name]} for name in _Seal._fields))
