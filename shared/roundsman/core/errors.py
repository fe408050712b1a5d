"""Errors whose message alone tells a person what to fix."""

from pydantic import ValidationError

MAX_PROBLEMS_TOLD = 5


class RoundsmanError(Exception):
    """Base of the errors that Roundsman raises."""


class SetupError(RoundsmanError, ValueError):
    """An agent, a tool, a setting or the store is set up in a way that cannot work."""


class StoreUnavailable(RoundsmanError, ConnectionError):
    """Redis did not answer, or cannot take the request now."""


class StoreFull(StoreUnavailable):
    """Redis is out of memory. Work in flight is still stored, but none begins."""


class ArchiveUnavailable(RoundsmanError):
    """This process cannot reach the archive that holds a run."""


class Rejected(RoundsmanError):
    """A request was refused, and nothing was stored. `code` names the cause."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def in_one_line(error: ValidationError) -> str:
    """Say which fields are wrong and why, without quoting their values."""
    problems = []
    for problem in error.errors()[:MAX_PROBLEMS_TOLD]:
        field = ".".join(map(str, problem["loc"]))
        why = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {why}" if field else why)
    return "; ".join(problems)
