"""The bodies of a run's model requests, each stored as its difference from an earlier one.

The log already has every message, so a body quotes them by number. Which texts are numbered, and
which body is the earlier one, are part of the stored format. How a body is written is not: any
release can read what any other sent.
"""

import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from pydantic_core import to_json

from roundsman.core import log
from roundsman.core.log.edits import EARLIER, SHORTEST_COPY, Edit, Editor, applied
from roundsman.core.log.transcript import AttachmentInfo, File, ToolCall, ToolResult, Turn
from roundsman.core.state.conversation import Trail
from roundsman.core.values import Json, as_text

Body = dict[str, bytes]
"""A request's fields, each as JSON."""

WORTH_A_SEARCH_BYTES = 2000
"""With less than this left to store, the texts that an earlier body had are not searched."""


_Series = tuple[str, bool | str, int]
"""Requests that grow from one another: their model, whether for a summary or else a framework's
scope, and after how many repairs. Those of two series may differ throughout."""


class _Sent(NamedTuple):
    body: Body
    texts: int
    """How many texts the log had by then."""
    size: int


class Bodies:
    """Follows a run's trail, and knows the last body of each series."""

    def __init__(self) -> None:
        self._texts: list[Json] = [None]  # `EARLIER` has this number
        self._read = 0
        self._series: _Series = "", False, 0
        self._latest: dict[_Series, _Sent] = {}
        self._last = _Sent({}, len(self._texts), 0)
        self.size = 0
        """Of the bodies that it keeps, in bytes."""

    def rebuild(self, trail: Trail, files: Mapping[str, str]) -> Body | None:
        """The body of the request that ends the trail. None if it fails its checksum."""
        self._follow(trail, files)
        entry, body = trail[-1], self._last.body
        assert isinstance(entry, log.RequestSent)
        return body if _checksum(body) == entry.checksum else None

    def describe(self, body: Body, trail: Trail, files: Mapping[str, str]) -> log.RequestSent:
        """The entry for a body that is sent now."""
        self._follow(trail, files)
        base, changes = self._base, {}
        for name, value in body.items():
            if value != (earlier := base.body.get(name, b"")):
                changes[name] = self._edit(earlier, value, base.texts, files)
        fields = None if list(body) == list(base.body) else tuple(body)
        return log.RequestSent(fields=fields, changes=changes, checksum=_checksum(body))

    def note_logged(self, body: Body) -> None:
        """Skip the entry that `describe` has just made, since its body is known."""
        self._keep(body)
        self._read += 1

    @property
    def _base(self) -> _Sent:
        return self._latest.get(self._series, self._last)

    def _keep(self, body: Body) -> None:
        origin, purpose, repairs = series = self._series
        self._last = _Sent(body, len(self._texts), sum(map(len, body.values())))
        self.size += self._last.size - (self._latest[series].size if series in self._latest else 0)
        self._latest[series], self._series = self._last, (origin, purpose, repairs + 1)

    def _follow(self, trail: Trail, files: Mapping[str, str]) -> None:
        for item in trail[self._read :]:
            if type(item) is log.ModelRequested:  # for a model, `isinstance` is slow to say no
                self._series = item.origin, item.scope or item.summary, 0
            elif type(item) is log.RequestSent:
                self._keep(self._rebuilt(item, files))
            else:
                self._texts += _texts_in(item)
        self._read = len(trail)

    def _rebuilt(self, entry: log.RequestSent, files: Mapping[str, str]) -> Body:
        base = self._base.body
        body = {name: base.get(name, b"") for name in entry.fields or base}
        for name, edit in entry.changes.items():
            body[name] = applied(edit, partial(self._source, base.get(name, b""), files))
        return body

    def _source(self, earlier: bytes, files: Mapping[str, str], number: int) -> bytes:
        if number == EARLIER:
            return earlier
        # A log that was edited fails its checksum, but its run can still go on.
        return _as_sent(self._texts[number], files) if 0 < number < len(self._texts) else b""

    def _edit(self, earlier: bytes, value: bytes, seen: int, files: Mapping[str, str]) -> Edit:
        editor, texts = Editor(earlier, value), self._texts
        if editor.new_bytes >= SHORTEST_COPY:
            editor.quote({n: _as_sent(texts[n], files) for n in range(seen, len(texts))})
        if editor.new_bytes > WORTH_A_SEARCH_BYTES and not (earlier and editor.only_grew):
            editor.quote({n: _as_sent(texts[n], files) for n in range(1, seen)})
        return editor.edit()


def joined(body: Body) -> bytes:
    """The body as one JSON object."""
    pieces = [b"{"]
    for name, value in body.items():
        pieces += _as_key(name), value, b","
    pieces[-1] = b"}"
    return b"".join(pieces) if body else b"{}"


@lru_cache(maxsize=256)
def _as_key(name: str) -> bytes:
    return to_json(name) + b":"


def _checksum(body: Body) -> int:
    checksum = zlib.crc32(" ".join(body).encode())
    for value in body.values():
        checksum = zlib.crc32(value, checksum)
    return checksum


def _texts_in(item: object) -> Iterator[Json]:
    if type(item) is ToolResult:
        yield item.text
        yield from item.files
    elif type(item) is Turn:
        for part in item.parts:
            # A protocol sends a call's arguments either as text, or as an object.
            yield from (part, part.arguments) if part.kind == "call" else (part.text,)
            yield from part.native.values()
    else:
        yield item


def _as_sent(text: Json, files: Mapping[str, str]) -> bytes:
    """A text as it stands in a body: a string is escaped, and has no quotes around it."""
    if isinstance(text, str):
        return to_json(text)[1:-1]
    if type(text) is ToolCall:
        return to_json(as_text(text.arguments))[1:-1]
    if type(text) in (AttachmentInfo, File):
        return (text.base64 if isinstance(text, File) else files.get(text.digest, "")).encode()
    return to_json(text)
