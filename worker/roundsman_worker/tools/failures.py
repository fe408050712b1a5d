"""Turns what users' code raises into text with no secret in it."""

import traceback

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.values import cut, encodable, one_line
from roundsman.runtime import sentry
from roundsman.runtime.logs import get_logger
from roundsman.runtime.scrubbing import Scrubber

MAX_MESSAGE_BYTES = 4000

logger = get_logger(__name__)


class OutcomeUnknown(Exception):
    """A call may have taken effect. Unlike other exceptions, its message is shown."""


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
    """Send an exception of users' code to the log, and to the application's Sentry."""
    sentry.report(error, **fields)
    # As text, since some formatters show the variables of a live traceback, cut short.
    stack = scrubber.text("".join(traceback.format_tb(error.__traceback__, limit=-8)))
    logger.warning(event, error=describe(error, scrubber), exception=stack, **fields)
