"""Validation that the toolsets' declarations share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field

CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value
