"""Gives log records their run's id and masks their secrets, whoever's handlers they go to.

A filter would serve one logger or one handler, and would change the application's set-up. A
record factory runs before `extra` is added, so it cannot mask that, and any field that it sets
makes an `extra` of the same name raise. So this wraps three methods that all logs pass through.
"""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from types import TracebackType
from typing import Any

import structlog

from roundsman.runtime.scrubbing import Scrubber

Mask = Callable[[str], str]

MAX_DEPTH = 20
_CONTENT_FIELDS = {"msg", "args", "exc_info", "stack_info"}
_PLAIN_FIELDS = vars(logging.LogRecord("", 0, "", 0, "", (), None)).keys() - _CONTENT_FIELDS


@dataclass(eq=False)
class LoggedRun:
    id: str
    scrubber: Callable[[], Scrubber]
    """A function, because a round learns secrets as it goes."""


_current_run: ContextVar[LoggedRun | None] = ContextVar("current_run", default=None)
_runs_in_flight: set[LoggedRun] = set()
_process_scrubber: Scrubber | None = None


def mask_logs(scrubber: Scrubber) -> None:
    """From now on, mask these secrets in all that the process logs."""
    global _process_scrubber
    _process_scrubber = scrubber
    _wrap_logging()


@contextmanager
def logging_run(run: LoggedRun) -> Iterator[None]:
    """What is logged inside has the run's id, and none of its secrets."""
    _wrap_logging()
    token = _current_run.set(run)
    _runs_in_flight.add(run)
    try:
        with structlog.contextvars.bound_contextvars(run_id=run.id):
            yield
    finally:
        _runs_in_flight.discard(run)
        _current_run.reset(token)


def mask_run_with(scrubber: Callable[[], Scrubber]) -> None:
    """Replace the scrubber of the run that is being logged."""
    if run := _current_run.get():
        run.scrubber = scrubber


def current_mask() -> Mask:
    """The function that masks the secrets which the calling code may have seen."""
    if run := _current_run.get():
        return run.scrubber().text
    # A thread that a tool starts has no context, so it could be working for any run.
    scrubbers = {_process_scrubber, *(run.scrubber() for run in _runs_in_flight.copy())}

    def mask(text: str) -> str:
        for scrubber in filter(None, scrubbers):
            text = scrubber.text(text)
        return text

    return mask


def masked(value: Any, mask: Mask, parents: tuple[int, ...] = ()) -> Any:
    """The value itself if it shows no secret, or else a masked copy. It changes nothing."""
    if isinstance(value, bool | type | TracebackType | None):
        return value
    if isinstance(value, str):
        return value if (text := mask(value)) == value else text
    if isinstance(value, BaseException):
        shown = "".join(traceback.format_exception(value)) + _shown(value, repr)
        return value if mask(shown) == shown else MaskedError.of(value, mask)
    if type(value) in (dict, list, tuple) and id(value) not in parents and len(parents) < MAX_DEPTH:
        items = list(value.items() if isinstance(value, dict) else value)
        safe = [masked(item, mask, (*parents, id(value))) for item in items]
        is_clean = all(new is old for new, old in zip(safe, items, strict=True))
        return value if is_clean else type(value)(safe)
    for show in (str, repr):
        if (text := mask(shown := _shown(value, show))) != shown:
            return text
    return value


class MaskedError(Exception):
    """Stands in for an exception that shows a secret. It has the same name, causes and frames."""

    original: BaseException

    @staticmethod
    def of(error: BaseException, mask: Mask) -> BaseException:
        copies: dict[int, BaseException] = {}

        def copy(each: BaseException) -> BaseException:
            if id(each) in copies:
                return copies[id(each)]
            kind, message = type(each), mask(_shown(each, str))
            names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
            if isinstance(each, BaseExceptionGroup):
                group = type(kind.__name__, (BaseExceptionGroup, MaskedError), names)
                new = group(mask(each.message), [copy(member) for member in each.exceptions])
            else:
                new = type(kind.__name__, (MaskedError,), names)(message)
            copies[id(each)] = new
            new.original, new.__traceback__ = each, each.__traceback__
            new.__cause__ = None if each.__cause__ is None else copy(each.__cause__)
            new.__context__ = None if each.__context__ is None else copy(each.__context__)
            new.__suppress_context__ = each.__suppress_context__
            for note in getattr(each, "__notes__", ()):
                new.add_note(mask(_shown(note, str)))
            return copies[id(each)]

        return copy(error)


def _shown(value: object, show: Callable[[object], str]) -> str:
    try:
        return show(value)
    except Exception:
        return ""


def _complete(record: logging.LogRecord) -> None:
    run = _current_run.get()
    if run or _runs_in_flight or _process_scrubber:  # or else it is a test, outside its fleet
        _mask_record(record, current_mask())
    vars(record).setdefault("run_id", run and run.id)


def _mask_record(record: logging.LogRecord, mask: Mask) -> None:
    fields = vars(record)
    if record.args:
        # As a whole, since a masked argument may not fit its placeholder. A bad format is left
        # for the handler to report.
        with suppress(Exception):
            if (text := mask(message := record.getMessage())) != message:
                record.msg, record.args = text, ()
    for name in fields.keys() - _PLAIN_FIELDS:
        fields[name] = masked(fields[name], mask)


@cache
def _wrap_logging() -> None:
    make_record, format_record = logging.Logger.makeRecord, logging.Handler.format
    process_event = structlog.BoundLoggerBase._process_event

    @wraps(make_record)
    def make_complete_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        _complete(record := make_record(*args, **kwargs))
        return record

    # A formatter can show more than the record does, such as an object's fields.
    @wraps(format_record)
    def format_and_mask(handler: logging.Handler, record: logging.LogRecord) -> Any:
        return masked(format_record(handler, record), current_mask())

    # By default, structlog prints its lines without `logging`.
    @wraps(process_event)
    def process_and_mask(*args: Any, **kwargs: Any) -> Any:
        lines, fields = process_event(*args, **kwargs)
        return [_masked_line(line) for line in lines], fields

    logging.Logger.makeRecord = make_complete_record  # type: ignore[method-assign]
    logging.Handler.format = format_and_mask  # type: ignore[method-assign,assignment]
    structlog.BoundLoggerBase._process_event = process_and_mask  # type: ignore[method-assign]


def _masked_line(line: object) -> object:
    if isinstance(line, bytes):
        text = line.decode(errors="surrogateescape")
        return current_mask()(text).encode(errors="surrogateescape")
    return masked(line, current_mask())
