"""How a request can fail, beyond `ToolError` and `TransientError`, which mean it was not taken."""

import httpx2

MAX_MESSAGE_BYTES = 20_000_000


class Unauthorized(Exception):
    """Not taken, for its credential."""


class SessionLost(Exception):
    """Not taken, since the server no longer knows the session."""


class ErrorAnswer(Exception):
    """The server finished with the request, and said that it failed."""


class BadAnswer(Exception):
    """What came back does not say what became of the request."""


class NoAnswer(Exception):
    """The request left, and nothing came back."""


class Carried(httpx2.RequestError):
    """The SDK hands a request's network error to its caller, so ours travel inside one."""

    def __init__(self, error: Exception) -> None:
        super().__init__(type(error).__name__)
        self.error = error


def too_large() -> Carried:
    return Carried(BadAnswer(f"The server's answer is over {MAX_MESSAGE_BYTES} bytes."))
