"""What Redis keeps of a prompt, so that it can be searched after its run is archived.

A short prompt is kept whole. A long one is kept as a Bloom filter of the pieces of its words, of
one to three letters. That rules out most runs, so that few prompts have to be read.
lists/search.lua reads both. How they are made is part of the stored format.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable

WHOLE_BYTES = 512
MAX_FILTER_BYTES = 4096
MAX_PIECES = 4 * MAX_FILTER_BYTES
"""With more, nearly every bit of a filter would be set."""
MAX_PIECES_PROBED = 32
PIECE_CHARS = 3
BITS_IN_BYTE = 7
"""So that a filter is ASCII."""
FILTER_MARK = " "
"""No folded text begins with it."""

# Greek drops its accents in capitals, and whether I has a dot depends on the language.
_MARKS_OF_CASE = re.compile(r"(?<=[\u03b1-\u03c9])[\u0300-\u036f]+|(?<=i)\u0307")
_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"


def folded(text: str) -> str:
    """The text without its differences of case, spacing and Unicode form."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    if not letters.isascii():
        letters = _MARKS_OF_CASE.sub("", letters.replace(_DOTLESS_I, "i"))
    return " ".join(unicodedata.normalize("NFC", letters).split())


def index_entry(prompt: str) -> str:
    text = folded(prompt)
    if len(text.encode()) <= WHOLE_BYTES:
        return text
    if len(pieces := _pieces(text)) > MAX_PIECES:
        return FILTER_MARK + chr(2**BITS_IN_BYTE - 1)  # it rules nothing out
    bloom = bytearray(min(len(pieces) + 1, MAX_FILTER_BYTES))
    for number in _hashes(pieces):
        at, bit = divmod(number % (len(bloom) * BITS_IN_BYTE), BITS_IN_BYTE)
        bloom[at] |= 1 << bit
    return FILTER_MARK + bloom.decode("ascii")


def probes(text: str) -> list[int]:
    """The hashes whose bits are set in the filter of any prompt that has this folded text."""
    # Long pieces come first, and of those the ones with digits: they best tell prompts apart.
    best_first = sorted(_pieces(text), key=lambda piece: (-len(piece), piece))
    return _hashes(best_first[:MAX_PIECES_PROBED])


def _pieces(text: str) -> set[str]:
    """It stops soon after `MAX_PIECES`."""
    pieces: set[str] = set()
    for word in set(text.split()):
        for start in range(len(word)):
            piece = word[start : start + PIECE_CHARS]
            while piece and piece not in pieces:
                pieces.add(piece)
                piece = piece[:-1]
            if len(pieces) > MAX_PIECES:
                return pieces
    return pieces


def _hashes(pieces: Iterable[str]) -> list[int]:
    return [zlib.crc32(piece.encode() * times) for piece in pieces for times in (1, 2, 3)]
