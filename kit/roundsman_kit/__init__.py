"""What puts the parts together: the commands, the embedded fleet, `TestFleet` and `evaluate`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roundsman.runtime.extras import require

if TYPE_CHECKING:
    from roundsman_kit.evaluation import Comparison, Evaluation, Outcome, evaluate
    from roundsman_kit.testing import TestFleet

__all__ = ["Comparison", "Evaluation", "Outcome", "TestFleet", "evaluate"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the commands start without loading fakeredis.
    if name in __all__:
        require("testing", name)
        module = "testing" if name == "TestFleet" else "evaluation"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
