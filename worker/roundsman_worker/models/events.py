"""Splits the body of a reply into its events."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from roundsman.core.values import Json
from roundsman_worker.models.errors import BrokenStream

MAX_EVENT_BYTES = 50_000_000
Events = Iterable[dict[str, Json]]
OnEvents = Callable[[Events], None]

_decode = msgspec.json.Decoder().decode
_BOM = b"\xef\xbb\xbf"


class EventParser:
    """Reads server-sent events whose data is JSON.

    A server that answers with one JSON document, though it was asked to stream, gives one event.
    """

    def __init__(self, on_events: OnEvents) -> None:
        self._on_events = on_events
        self._rest = bytearray()
        self._data: list[bytes] = []
        self._is_stream = self._is_error = False

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        if len(self._rest) > MAX_EVENT_BYTES:
            raise BrokenStream(f"The server sent an event of over {MAX_EVENT_BYTES} bytes.")
        if not self._is_stream:
            self._rest = self._rest.removeprefix(_BOM).lstrip()
            self._is_stream = self._rest[:1].isalpha() or self._rest.startswith(b":")
        if self._is_stream and b"\n" in chunk:
            *lines, rest = bytes(self._rest).split(b"\n")
            self._rest[:] = rest
            self._on_events(_parsed(self._data_in(lines)))

    def close(self) -> None:
        if self._is_stream:
            self.feed(b"\n\n")  # some servers end the body without ending its last event
        elif self._rest.startswith((b"{", b"[")):
            self._on_events(_parsed([bytes(self._rest)]))
        elif self._rest:
            raise BrokenStream("The server's reply is neither events nor JSON: check base_url.")

    def _data_in(self, lines: list[bytes]) -> list[bytes]:
        """The data of each event that ends in these lines."""
        ended, data = [], self._data
        for line in lines:
            if line[:5] == b"data:":
                data.append(line[5:])
            elif not line or line == b"\r":
                if data:
                    joined = b"\n".join(data)
                    ended.append(_as_error(joined) if self._is_error else joined)
                    data.clear()
                    self._is_error = False
            elif line[:6] == b"event:":
                self._is_error = line[6:].strip() == b"error"
        return ended


def _as_error(data: bytes) -> bytes:
    """An error event's data need not be JSON, nor say that it is an error."""
    error = data.decode(errors="replace")
    with suppress(ValueError):
        error = json.loads(error)
    is_marked = isinstance(error, dict) and error.get("error")
    return json.dumps(error if is_marked else {"error": error}).encode()


def _parsed(documents: list[bytes]) -> Iterator[dict[str, Json]]:
    for document in documents:
        try:
            event = _decode(document)
        except ValueError:
            if document.strip() in (b"", b"[DONE]"):
                continue
            event = json.loads(document)  # a chunk may end in half of a surrogate pair
        if isinstance(event, list):
            yield from event
        else:
            yield event
