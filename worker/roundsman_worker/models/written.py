"""The start of a conversation as a protocol has it, so that a request writes only what is new."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from roundsman.core.log.transcript import Message, Turn
from roundsman.core.values import Json

Write = Callable[[Sequence[Message], set[str]], list[Json]]
"""Writes a stretch of messages. It is given the call ids so far, and adds those that it uses."""


@dataclass
class WrittenHistory:
    _style: object = None
    _messages: list[Message] = field(default_factory=list)
    """Those that are written, and the turn that begins the next stretch."""
    _written: list[Json] = field(default_factory=list)
    _used_ids: set[str] = field(default_factory=set)

    def of(self, messages: Sequence[Message], style: object, write: Write) -> list[Json]:
        """`style` is all else that `write` goes by. The items are shared, so do not change them."""
        messages = list(messages)
        if style != self._style or messages[: len(self._messages)] != self._messages:
            self._style, self._messages, self._written, self._used_ids = style, [], [], set()
        start = max(0, len(self._messages) - 1)
        later = range(len(messages) - 1, start, -1)
        if end := next((index for index in later if _begins_stretch(messages, index)), 0):
            self._written += write(messages[start:end], self._used_ids)
            self._messages, start = messages[: end + 1], end
        return self._written + write(messages[start:], set(self._used_ids))


def _begins_stretch(messages: list[Message], index: int) -> bool:
    """Protocols join neighbours of one role, and drop an empty turn. Neither can happen here."""
    before, message = messages[index - 1 : index + 1]
    return isinstance(message, Turn) and bool(message.calls) and not isinstance(before, Turn)
