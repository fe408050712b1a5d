"""Errors that the user can fix, which are shown as one line and with no traceback."""

from pydantic import ValidationError

from roundsman.core.errors import RoundsmanError, SetupError, in_one_line
from roundsman.core.values import one_line
from roundsman.runtime.scrubbing import Scrubber, in_environment
from roundsman.runtime.settings import Settings

USER_ERRORS = (RoundsmanError, ValidationError, OSError)
MAX_CHARS = 1000


def explain(error: Exception | str) -> str:
    """The error as one line, with secrets removed."""
    try:
        scrubber = Settings.load().scrubber
    except SetupError:  # the error is in the settings
        scrubber = Scrubber(in_environment())
    match error:
        case ValidationError():
            message = f"{error.title}: {in_one_line(error)}"
        case OSError(filename=str()):
            message = f"Cannot use {error.filename}: {error.strerror}."
        case _:
            message = str(error)
    return one_line(scrubber.text(message), MAX_CHARS)
