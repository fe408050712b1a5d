"""Why a round stops short of its next step. A run that pauses holds no slot."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wait:
    until_ms: int


@dataclass(frozen=True)
class Hop:
    """The next step belongs to the workers of another queue, so the run goes there."""

    queue: str


@dataclass(frozen=True)
class ForChildren:
    pass


Pause = Wait | Hop | ForChildren
