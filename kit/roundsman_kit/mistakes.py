"""Errors that a person can mend, each told in one line."""

from pydantic import ValidationError

from roundsman.core.errors import RoundsmanError, SetupError, in_one_line
from roundsman.core.values import one_line
from roundsman.runtime.scrubbing import Scrubber, in_environment
from roundsman.runtime.settings import Settings

MISTAKES = (RoundsmanError, ValidationError, OSError)
MAX_CHARS = 1000


def explain(mistake: Exception | str) -> str:
    try:
        scrubber = Settings.load().scrubber
    except SetupError:  # the settings are the mistake
        scrubber = Scrubber(in_environment())
    match mistake:
        case ValidationError():
            message = f"{mistake.title}: {in_one_line(mistake)}"
        case OSError(filename=str()):
            message = f"Cannot use {mistake.filename}: {mistake.strerror}."
        case _:
            message = str(mistake)
    return one_line(scrubber.text(message), MAX_CHARS)
