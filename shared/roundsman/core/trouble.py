"""The ways in which a model call fails."""

from typing import Literal

Trouble = Literal[
    "rate_limit",
    "unavailable",  # a time-out, an overload, a failed connect or a broken stream
    "overflow",
    "auth",
    "billing",
    "no_such_model",
    "refused",  # any other request that would be refused again
]
