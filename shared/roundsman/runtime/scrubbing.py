"""Keeps the secrets that this process knows out of whatever is stored, shown or sent."""

import base64
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote, quote_plus

from roundsman.core.secret_paths import MASK as MASK
from roundsman.core.secret_paths import leaves
from roundsman.core.values import Json, as_text, digest
from roundsman.runtime.secret_detection import SHORTEST_SECRET as SHORTEST_SECRET
from roundsman.runtime.secret_detection import passwords_in as passwords_in
from roundsman.runtime.secret_detection import secrets_in_setting

SHORTEST_DECLARED_SECRET = 4
"""The minimum for a declared secret: a secret argument, or a variable in `ROUNDSMAN_SECRET_ENV`."""
SHORTEST_ENCODED_SECRET = 6
"""The base64 or hex of anything shorter would turn up in other data by chance."""

_KEY_SHAPED = re.compile(r"[A-Za-z0-9_-]{16,}")
_URL_SAFE = str.maketrans("+/", "-_")


class Scrubber:
    """Masks each secret, plain, escaped or encoded."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = {secret for secret in secrets if secret}
        self._spellings: dict[str, set[str]] = {}
        for secret in self._secrets:
            for group in _spellings(secret):
                self._spellings.setdefault(group[0], set()).update(group)
        self._shortest = min(map(len, self._spellings), default=0)

    def knowing(self, more: Iterable[str]) -> "Scrubber":
        new = set(more) - self._secrets
        return Scrubber(self._secrets | new) if new else self

    def text(self, text: str) -> str:
        if len(text) < self._shortest:
            return text
        if stems := [stem for stem in self._spellings if stem in text]:
            found = {spelling for stem in stems for spelling in self._spellings[stem]}
            for spelling in sorted(found, key=lambda spelling: (-len(spelling), spelling)):
                text = text.replace(spelling, MASK)
        return text

    def json(self, value: Json) -> Json:
        match value:
            case str():
                return self.text(value)
            case dict():
                return with_every_field((self.text(k), self.json(v)) for k, v in value.items())
            case list():
                return [self.json(item) for item in value]
            case int() if not isinstance(value, bool) and str(value) in self._secrets:
                return MASK
        return value

    def found_in(self, value: Json) -> list[str]:
        """The secrets that a value holds, in any spelling."""
        return sorted(secret for secret in self._secrets if Scrubber([secret]).json(value) != value)

    def unsettled_tail(self, text: str) -> int:
        """How many characters at the end of a text in progress might begin a secret."""
        longest = 0
        for stem in self._spellings:
            start = text.find(stem[0], max(0, len(text) - len(stem) + 1))
            while start != -1 and not stem.startswith(text[start:]):
                start = text.find(stem[0], start + 1)
            longest = max(longest, len(text) - start if start != -1 else 0)
        return longest


def with_every_field(fields: Iterable[tuple[str, Json]]) -> dict[str, Json]:
    """A dict in which names that masking made equal are numbered, so that no field is lost."""
    kept: dict[str, Json] = {}
    for name, value in fields:
        while name in kept:
            name = f"{name} ({len(kept) + 1})"
        kept[name] = value
    return kept


def in_environment(named: str = "") -> Iterator[str]:
    """The credentials in the environment, and the values of the variables that are `named`."""
    declared = {name.strip() for name in named.split(",")}
    for name, value in os.environ.items():
        if name in declared and len(value.strip()) >= SHORTEST_DECLARED_SECRET:
            yield value.strip()
        yield from secrets_in_setting(name, value)


def key_digests(keys: Iterable[str]) -> list[str]:
    """The digests of those API keys that are too long to guess."""
    return sorted({digest(key) for key in keys if _KEY_SHAPED.fullmatch(key)})


def keys_in(text: str, digests: Sequence[str]) -> list[str]:
    return [word for word in set(_KEY_SHAPED.findall(text)) if digest(word) in digests]


def texts_of(secret: Json) -> list[str]:
    """The strings to mask for the value of a secret argument."""
    texts = [as_text(value) for _, value in leaves(secret) if not isinstance(value, bool | None)]
    return [text for text in texts if len(text) >= SHORTEST_DECLARED_SECRET]


@lru_cache(maxsize=1024)
def _spellings(secret: str) -> list[list[str]]:
    """A secret's encodings, grouped by a common prefix so that one search rules out a group."""
    raw = secret.encode(errors="replace")
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    whole = {secret, *in_urls, *(re.sub("%..", lambda m: m[0].lower(), each) for each in in_urls)}
    whole |= {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    whole |= {repr(secret)[1:-1], repr(raw)[2:-1], secret.replace("/", "\\/")}
    whole |= {html.escape(secret).replace("&#x27;", each) for each in ("&#x27;", "&#39;", "&apos;")}
    whole.add(html.escape(secret, quote=False))
    groups = [[each] for each in whole]
    if len(raw) >= SHORTEST_ENCODED_SECRET:
        groups += [[raw.hex()], [raw.hex().upper()]]
        for offset in range(3):
            standard = _in_base64(raw, offset)
            groups += [standard, [each.translate(_URL_SAFE) for each in standard]]
        if "\n" in (wrapped := base64.encodebytes(raw).decode().rstrip()):
            groups.append([wrapped])
    return groups


def _in_base64(raw: bytes, offset: int) -> list[str]:
    """A secret's base64 at one of the three alignments: in mid-text, at the end, and padded."""
    padded = base64.b64encode(bytes(offset) + raw).decode()
    # A character holds six bits, so those at either edge also depend on the neighbouring bytes.
    start, end = (offset * 8 + 5) // 6, (offset + len(raw)) * 8 // 6
    return [padded[start:end], padded[start:].rstrip("="), padded[start:]]
