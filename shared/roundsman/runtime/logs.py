"""The log of a fleet process. It goes to the application's handlers, or else to standard error."""

import logging
import sys
from collections.abc import Iterator
from typing import Any

import structlog
from structlog.typing import EventDict

from roundsman.runtime import sentry
from roundsman.runtime.log_records import current_mask, mask_logs
from roundsman.runtime.scrubbing import Scrubber

_OWN = ("roundsman", "roundsman_worker", "roundsman_dispatcher", "roundsman_kit")
_CHATTY = ("celery", "kombu", "httpx2", "httpcore2", "openai", "anthropic", "uvicorn")
_LOGGING_IN = ("botocore", "boto3", "azure", "msal", "google.auth", "urllib3", "authlib")
"""At the debug level these log credentials, before the scrubber could know them."""


def get_logger(name: str) -> structlog.stdlib.BoundLogger:
    """A logger that writes through `logging`, whatever structlog's global set-up is."""
    return structlog.stdlib.BoundLogger(
        logging.getLogger(name), [structlog.stdlib.filter_by_level, _as_log_call], {}
    )


def _as_log_call(logger: logging.Logger, method: str, event: EventDict) -> Any:
    """The fields go in `extra`, and in the message too, which is all that most formats show."""
    call = structlog.stdlib.render_to_log_kwargs(logger, method, event)
    fields = dict(call.get("extra", {}))
    call["extra"] = {"event": call["msg"], **fields}
    stack = fields.pop("exception", "").rstrip()
    line = " ".join([call["msg"], *(f"{name}={value!r}" for name, value in fields.items())])
    return {**call, "msg": f"{line}\n{stack}" if stack else line}


def configure_logs(scrubber: Scrubber, level: str = "info") -> None:
    """Mask secrets in all logs, and set up whatever the application has not."""
    mask_logs(scrubber)
    sentry.guard()
    root = logging.root
    root.handlers[:] = [each for each in root.handlers if not isinstance(each, _DefaultHandler)]
    for logger in _loggers():
        if logger.name.partition(".")[0] in _OWN:
            logger.disabled = False  # `dictConfig` disables those that happened to be imported
    _set_unset_levels(_OWN, level.upper())
    if not root.handlers:
        _log_to_stderr(level.upper())
    elif root.level < logging.INFO:
        _set_unset_levels(_LOGGING_IN, logging.INFO)


def _log_to_stderr(level: str) -> None:
    root = logging.root
    if root.level == logging.WARNING:  # Python's default
        # The loggers that the application has given handlers keep the level that they inherit.
        for logger in filter(_streams_of, _loggers()):
            logger.setLevel(logger.getEffectiveLevel())
        root.setLevel(level)
    _set_unset_levels((*_CHATTY, *_LOGGING_IN), max(logging.WARNING, root.level))
    root.addHandler(_DefaultHandler())


def _set_unset_levels(names: tuple[str, ...], level: int | str) -> None:
    for logger in map(logging.getLogger, names):
        if logger.level == logging.NOTSET:
            logger.setLevel(level)


def _loggers() -> Iterator[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return (each for each in known if isinstance(each, logging.Logger))


def _streams_of(logger: logging.Logger) -> list[logging.Handler]:
    """Its handlers that write to a stream or a file."""
    return [each for each in logger.handlers if isinstance(each, logging.StreamHandler)]


class _DefaultHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes what no other handler has: as JSON lines, or as plain ones on a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.addFilter(_is_unwritten)
        self._formatter = structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
                _as_masked_text,
                structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
                if sys.stderr.isatty()
                else structlog.processors.JSONRenderer(),
            ]
        )

    def format(self, record: logging.LogRecord) -> str:
        return self._formatter.format(record)  # masked by field, so that it is always valid JSON


def _is_unwritten(record: logging.LogRecord) -> bool:
    logger = logging.getLogger(record.name)
    while logger.parent:
        if any(
            record.levelno >= each.level and each.filter(record) for each in _streams_of(logger)
        ):
            return False
        logger = logger.parent
    return True


def _as_masked_text(_logger: object, _method: str, event: EventDict) -> EventDict:
    mask = current_mask()
    return {
        name: value if isinstance(value, int | float | None) else mask(str(value))
        for name, value in event.items()
        if name != "run_id" or value is not None
    }
