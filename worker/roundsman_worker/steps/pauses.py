"""Why a round stops short of its next step. A run that pauses holds no slot."""

from dataclasses import dataclass

from roundsman.core.effects import backoff_ms
from roundsman.core.run import Run

MAX_DOUBLINGS = 3


@dataclass(frozen=True)
class Wait:
    until_ms: int
    queue: str | None = None
    """Where the run goes when the wait is over, if not to the queue that it is on."""


@dataclass(frozen=True)
class Hop:
    """The next step belongs to the workers of another queue, so the run goes there."""

    queue: str


@dataclass(frozen=True)
class ForChildren:
    pass


Pause = Wait | Hop | ForChildren


def look_again(run: Run, now_ms: int) -> Wait:
    """For what other runs or processes hold up. The pause grows to two seconds."""
    waits = min(run.streaks.waits + 1, MAX_DOUBLINGS)
    return Wait(now_ms + backoff_ms(waits, f"{run.id}/{run.version}"))
