"""Encrypts secret arguments, so that a call can outlive its worker and leave no secret stored."""

import base64
import hashlib
import json
import secrets
from functools import lru_cache
from typing import Self

from cryptography.fernet import Fernet, InvalidToken

from roundsman.core import secret_places
from roundsman.core.values import Json
from roundsman.fleet_key import fleet_key
from roundsman.settings import Settings
from roundsman.store.store import Store
from roundsman_worker.roster import Roster

Hidden = dict[secret_places.Path, Json]


class Sealer:
    def __init__(self, key: str | None = None) -> None:
        """With no key, nothing outside this process can open what it seals."""
        material = hashlib.sha512((key or secrets.token_hex()).encode()).digest()
        self._fernet = Fernet(base64.urlsafe_b64encode(material[:32]))
        self.pepper = material[32:].hex()
        """Goes into the fingerprint of a call with secrets, which could otherwise be guessed."""
        self.open = lru_cache(maxsize=4096)(self._open)

    @classmethod
    def of_fleet(cls, settings: Settings) -> Self:
        return cls(fleet_key(settings))

    @classmethod
    async def joining(cls, store: Store, settings: Settings, roster: Roster) -> Self:
        """For a worker that is about to serve these agents."""
        needs_key = any(served.has_secret_arguments for served in roster.values())
        return cls.of_fleet(settings) if needs_key else cls()

    def seal(self, hidden: Hidden) -> str:
        return self._fernet.encrypt(json.dumps(list(hidden.items())).encode()).decode()

    def _open(self, sealed: str) -> Hidden:
        """Nothing, if it was sealed under another key."""
        try:
            return {tuple(path): value for path, value in json.loads(self._fernet.decrypt(sealed))}
        except InvalidToken:
            return {}
