"""What puts the parts together: the commands, the embedded fleet, the demo and `TestFleet`."""

from typing import TYPE_CHECKING, Any

from roundsman.runtime.extras import require

if TYPE_CHECKING:
    from roundsman_kit.testing import TestFleet

__all__ = ["TestFleet"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the commands start without loading fakeredis.
    if name == "TestFleet":
        require("testing", name)
        from roundsman_kit.testing import TestFleet

        return TestFleet
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
