"""The declaration of a memory: notes that outlive a run."""

from typing import Annotated

from pydantic import ConfigDict, Field, PositiveInt
from pydantic.dataclasses import dataclass

from roundsman.authoring.tools import Name


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Memory:
    """Notes that an agent writes, searches and reads across runs. Each tenant has its own.

    Agents that give the same `name` share their notes. By default it is the agent's own name.
    """

    name: Name | None = None
    max_notes: PositiveInt = Field(default=200, kw_only=True)
    max_bytes: Annotated[int, Field(ge=100, le=10_000_000)] = Field(default=250_000, kw_only=True)
