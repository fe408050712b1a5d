"""Encrypts secret arguments, so that a call can outlive its worker and leave no secret stored."""

import base64
import hashlib
import json
import secrets
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from cryptography.fernet import Fernet, InvalidToken

from roundsman.core import secret_places
from roundsman.core.errors import SetupError
from roundsman.core.values import Json
from roundsman.settings import Settings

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
        """With no key set, the workers that share a home share one that is kept there."""
        if settings.secret_key:
            return cls(settings.secret_key)
        path = settings.home.expanduser() / "secret.key"
        try:
            _create_once(path)
            return cls(path.read_text().strip())
        except OSError as error:
            raise SetupError(
                f"A tool has secret arguments, and their key cannot be kept in {path} "
                f"({error.strerror}): set ROUNDSMAN_SECRET_KEY."
            ) from None

    def seal(self, hidden: Hidden) -> str:
        return self._fernet.encrypt(json.dumps(list(hidden.items())).encode()).decode()

    def _open(self, sealed: str) -> Hidden:
        """Nothing, if it was sealed under another key."""
        try:
            return {tuple(path): value for path, value in json.loads(self._fernet.decrypt(sealed))}
        except InvalidToken:
            return {}


def _create_once(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(), file=draft, flush=True)
        path.hardlink_to(draft.name)  # atomic, so workers that start together agree
