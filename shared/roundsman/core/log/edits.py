"""Describes UTF-8 text by the parts that it copies from other texts, so that it is stored small."""

from collections.abc import Callable, Mapping

Copy = tuple[int, int, int]
"""The number of a source, and the start and length in bytes of a part of it."""
Edit = tuple[str | Copy, ...]
"""The pieces of a text, in order: new text, and copies."""

EARLIER = 0
"""The source that is the text's own earlier version."""
SHORTEST_COPY = 32
SHORTEST_CUT_COPY = 128
"""Many results begin alike, so a shorter match may belong to another one."""


def applied(edit: Edit, source: Callable[[int], bytes]) -> bytes:
    return b"".join(
        piece.encode()
        if isinstance(piece, str)
        else memoryview(source(piece[0]))[piece[1] : piece[1] + piece[2]]
        for piece in edit
    )


class Editor:
    """Works out an edit. It copies the start from the earlier version, and then takes quotes."""

    def __init__(self, earlier: bytes, text: bytes) -> None:
        self._copies: list[tuple[int, Copy]] = []
        """Each after its position in the text."""
        self._text, at, read = text, 0, 0
        while at + SHORTEST_COPY <= len(text):
            if (start := earlier.find(text[at : at + SHORTEST_COPY], read)) < 0:
                break
            length = _common_length(earlier, start, text, at)
            self._copies.append((at, (EARLIER, start, length)))
            at, read = at + length, start + length
        self.only_grew = len(earlier) - read < SHORTEST_COPY
        self.new_bytes = len(text) - at
        self._rest, self._rest_at = bytearray(text[at:]), at

    def quote(self, sources: Mapping[int, bytes]) -> None:
        """Copy each source that the text has, whole or cut short."""
        missing = []
        # The longest go first, since a short one may also be a part of a long one.
        worth = [(len(text), n, text) for n, text in sources.items() if len(text) >= SHORTEST_COPY]
        for length, number, source in sorted(worth, reverse=True):
            if (at := self._rest.find(source[:SHORTEST_COPY])) < 0:
                continue
            if self._rest.startswith(source, at) or (at := self._rest.find(source, at)) >= 0:
                self._take(number, at, length)
            elif length > SHORTEST_CUT_COPY:
                missing.append((number, source))
        for number, source in missing:
            if (at := self._rest.find(source[:SHORTEST_CUT_COPY])) >= 0:
                self._take(number, at, _common_length(source, 0, self._rest, at))

    def edit(self) -> Edit:
        pieces: list[str | Copy] = []
        end = 0
        for at, copy in sorted(self._copies):
            pieces += self._text[end:at].decode(), copy
            end = at + copy[2]
        return tuple(filter(None, [*pieces, self._text[end:].decode()]))

    def _take(self, number: int, at: int, length: int) -> None:
        self._copies.append((self._rest_at + at, (number, 0, length)))
        self._rest[at : at + length] = b"\xff" * length  # no UTF-8 text can match that
        self.new_bytes -= length


def _common_length(source: bytes, start: int, text: bytes | bytearray, at: int) -> int:
    """For how many bytes the two agree from there on, in whole characters."""
    view, least, most = memoryview(source)[start:], 0, min(len(source) - start, len(text) - at)
    # Most often a list has grown, and only the bracket that closed it differs.
    guess = most - 1
    while least < most:
        if text.startswith(view[least:guess], at + least):
            least = guess
        else:
            most = guess - 1
        guess = (least + most + 1) // 2
    while start + least < len(source) and source[start + least] & 0xC0 == 0x80:
        least -= 1
    return least
