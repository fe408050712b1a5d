"""Tells `<think>` text from the answer, as a stream arrives."""

from typing import NamedTuple

OPEN, CLOSE = "<think>", "</think>"


class Piece(NamedTuple):
    thinking: bool
    text: str


class ThinkTags:
    """The result does not depend on where the chunks were split."""

    def __init__(self) -> None:
        self.thinking = False
        self._held = ""
        self._last_char = ""

    def feed(self, chunk: str) -> list[Piece]:
        pieces: list[Piece] = []
        rest = self._held + chunk
        while (tag := CLOSE if self.thinking else OPEN) in rest:
            before, _, rest = rest.partition(tag)
            pieces += self._release(before)
            if not self.thinking and self._last_char == "`":  # The answer quotes the tag.
                pieces += self._release(tag)
            else:
                self.thinking, self._last_char = not self.thinking, ""
        start = rest.rfind("<")
        self._held = rest[start:] if start >= 0 and tag.startswith(rest[start:]) else ""
        return pieces + self._release(rest.removesuffix(self._held))

    def flush(self) -> list[Piece]:
        """Release what looked like the start of a tag, and was not."""
        held, self._held = self._held, ""
        return self._release(held)

    def _release(self, text: str) -> list[Piece]:
        self._last_char = text[-1:] or self._last_char
        return [Piece(self.thinking, text)] if text else []
