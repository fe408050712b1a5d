"""Why a delivery failed, in words that are safe to store and to log."""

import os


class Undelivered(Exception):
    """Its message holds no secret."""


def explain(error: BaseException) -> str:
    """A library's message may quote a URL or a password, so only its type is told."""
    if isinstance(error, Undelivered):
        return str(error)
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        root, cause = cause, cause.__cause__ or cause.__context__
    return ": ".join(dict.fromkeys([type(error).__name__, type(root).__name__]))


def required_variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise Undelivered(f"{name} is not set on the dispatcher")
