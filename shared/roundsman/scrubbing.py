"""Keeps the secrets that this process knows out of whatever is stored, shown or sent."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, quote_plus, unquote

from roundsman.core.secret_places import leaves
from roundsman.core.values import Json, as_text, digest

MASK = "[redacted]"
SHORTEST_SECRET = 8
"""Masking anything shorter, such as the key `none` of a local server, would garble plain text."""

SHORTEST_SECRET_ARGUMENT = 4

_KEY_SHAPED = re.compile(r"[A-Za-z0-9_-]{16,}")
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@|[?&]\w*password=([^&\s]+)")
_PLAIN_WORD_OR_PATH = re.compile(r"[A-Za-z]{1,15}|[0-9]{1,15}|~?(/[\w.-]+){2,}")


class Scrubber:
    """Masks each secret, in the spellings that error messages give it."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = {secret for secret in secrets if secret}
        spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}
        self._spellings = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))

    def knowing(self, more: Iterable[str]) -> "Scrubber":
        new = set(more) - self._secrets
        return Scrubber(self._secrets | new) if new else self

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def json(self, value: Json) -> Json:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.text(key): self.json(item) for key, item in value.items()}
            case list():
                return [self.json(item) for item in value]
        return value

    def unsettled_tail(self, text: str) -> int:
        """How many characters at the end of a text in progress might begin a secret."""
        longest = 0
        for spelling in self._spellings:
            start = text.find(spelling[0], max(0, len(text) - len(spelling) + 1))
            while start != -1 and not spelling.startswith(text[start:]):
                start = text.find(spelling[0], start + 1)
            longest = max(longest, len(text) - start if start != -1 else 0)
        return longest


def in_environment(named: str = "") -> Iterator[str]:
    """The values of variables that are named like secrets, and the passwords in URLs."""
    for name, value in os.environ.items():
        value = value.strip()
        found = (
            [value]
            if _SECRET_NAME.search(name) or name in named.split(",")
            else passwords_in(value)
        )
        yield from filter(looks_secret, found)


def looks_secret(text: str) -> bool:
    """A guess must not turn every "postgres" in a result into a mask."""
    return len(text) >= SHORTEST_SECRET and not _PLAIN_WORD_OR_PATH.fullmatch(text)


def key_digests(keys: Iterable[str]) -> list[str]:
    """Only of keys that are too long to guess."""
    return sorted({digest(key) for key in keys if _KEY_SHAPED.fullmatch(key)})


def keys_in(text: str, digests: Sequence[str]) -> list[str]:
    return [word for word in set(_KEY_SHAPED.findall(text)) if digest(word) in digests]


def texts_of(secret: Json) -> list[str]:
    """What to look for, given the value of a secret argument."""
    texts = [as_text(value) for _, value in leaves(secret) if not isinstance(value, bool | None)]
    return [text for text in texts if len(text) >= SHORTEST_SECRET_ARGUMENT]


def passwords_in(url: str) -> list[str]:
    return [unquote(login or query) for login, query in _URL_PASSWORD.findall(url)]


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    spellings = {secret, quote(raw, safe=""), quote_plus(raw), json.dumps(secret)[1:-1]}
    spellings |= {repr(secret)[1:-1], repr(raw)[2:-1], secret.replace("/", "\\/")}
    if len(secret) >= SHORTEST_SECRET:
        spellings.add(base64.b64encode(raw).decode().rstrip("="))
    return spellings
