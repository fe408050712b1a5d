"""Turns whatever users' code returns or raises into JSON that can be stored."""

import dataclasses
import math
import traceback
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator, Mapping, Set, ValuesView
from concurrent.futures import Future
from itertools import count, islice, repeat
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.values import MAX_INTEGER_BITS, Json, as_text, cut, encodable, one_line
from roundsman.runtime.logs import get_logger
from roundsman.runtime.scrubbing import Scrubber, with_every_field

MAX_RESULT_DEPTH = 48
MAX_MESSAGE_BYTES = 4000
MAX_DISCARDED_ITEMS = 1_000_000

logger = get_logger(__name__)


class Unfinished(Exception):
    """Raised when a tool returns unfinished work, such as a coroutine, instead of a result."""


def normalise(value: Any, scrubber: Scrubber, max_bytes: int, *, to_end: bool = False) -> Json:
    """Convert a returned value to JSON, masked and cut to size. No plain value makes it fail.

    An iterator is part of the call, so this raises what it raises. With `to_end`, it is also run
    past the size limit. Anything that would have to be awaited raises `Unfinished`.
    """
    try:
        return cut(_Flattener(scrubber, max_bytes, to_end).flatten(value, 0), max_bytes)
    except _Failed as failed:
        raise failed.error from None


def message_of(error: BaseException, scrubber: Scrubber) -> str:
    try:
        text = str(error)
    except BaseException:
        text = ""
    text = scrubber.text(encodable(text)).strip() or type(error).__name__
    return str(cut(text, MAX_MESSAGE_BYTES))


def describe(error: BaseException, scrubber: Scrubber) -> str:
    """An error's type and message, in one line."""
    name, message = type(error).__name__, one_line(message_of(error, scrubber), 300)
    return name if message == name else f"{name}: {message}"


def explain(error: BaseException, scrubber: Scrubber) -> str:
    """Like `describe`, but with no type before a `ToolError` or a `TransientError`."""
    to_text = message_of if isinstance(error, ToolError | TransientError) else describe
    return to_text(error, scrubber)


def log_failure(event: str, error: BaseException, scrubber: Scrubber, **fields: str) -> None:
    stack = scrubber.text("".join(traceback.format_tb(error.__traceback__, limit=-8)))
    logger.warning(event, error=describe(error, scrubber), exception=stack, **fields)


class _Failed(BaseException):
    """Carries the call's own failure past the handling of values that merely cannot be read."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _Flattener:
    """Converts a value to JSON. It stops at the size limit, so endless values end too."""

    def __init__(self, scrubber: Scrubber, max_bytes: int, to_end: bool) -> None:
        self._scrubber = scrubber
        self._to_end = to_end
        self._room = max_bytes

    def flatten(self, value: Any, depth: int) -> Json:
        self._room -= 1
        if depth > MAX_RESULT_DEPTH:
            return self._text("<nested too deeply>")
        try:
            return self._convert(value, depth)
        except _Failed:
            raise
        except BaseException:
            return self._text(f"<unreadable {type(value).__name__}>")

    def _convert(self, value: Any, depth: int) -> Json:
        match value:
            case None | bool():
                return value
            case str():
                return self._text(str.__str__(value))
            case int():
                fits = value.bit_length() <= MAX_INTEGER_BITS
                return self._scrubber.json(int(value)) if fits else self._text(hex(value))
            case float():
                return float(value) if math.isfinite(value) else str(value)
            case bytes() | bytearray() | memoryview():
                return self._text(bytes(value).decode(errors="replace"))
            case Mapping():
                pairs = self._while_room(iter(value.items()))
                return with_every_field(
                    (as_text(self.flatten(key, depth + 1)), self.flatten(item, depth + 1))
                    for key, item in pairs
                )
            case Set():  # sorted, so that equal sets give equal results in every process
                return sorted(self._items(iter(value), depth), key=as_text)
            case list() | tuple() | range() | deque() | ValuesView():
                return self._items(iter(value), depth)
            case Iterator():
                return self._lazy_items(value, depth)
            case Awaitable() | AsyncIterator() | Future():
                if isinstance(value, Coroutine):
                    value.close()
                message = f"The tool returned an unfinished {type(value).__name__}: wait for it."
                raise _Failed(Unfinished(message))
            case BaseModel():
                return self.flatten(value.model_dump(warnings=False), depth)
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.flatten(fields, depth)
        return self.flatten(to_jsonable_python(value, fallback=str), depth + 1)

    def _items(self, items: Iterator[Any], depth: int) -> list[Json]:
        return [self.flatten(item, depth + 1) for item in self._while_room(items)]

    def _lazy_items(self, items: Iterator[Any], depth: int) -> list[Json]:
        try:
            flattened = self._items(items, depth)
            # Items past the limit are discarded, but may have effects. These two have none.
            if self._to_end and not isinstance(items, count | repeat):
                for _ in islice(items, MAX_DISCARDED_ITEMS, None):
                    raise Unfinished("The tool returned an iterator that does not end.")
        except _Failed:
            raise
        except BaseException as error:
            raise _Failed(error) from None
        return flattened

    def _while_room(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            yield item
            if self._room < 0:
                return

    def _text(self, text: str) -> str:
        text = self._scrubber.text(encodable(text))
        self._room -= len(text)
        return text
