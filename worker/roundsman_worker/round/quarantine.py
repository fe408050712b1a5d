"""Finds the run that kills its workers, and makes no other run wait for that.

A run that has lost two workers since its last whole round is a suspect. Suspects run a few at a
time, so the next crash narrows them down, and then one at a time, so the one after names the cause.
"""

from roundsman.core.state.run import Run

TAKEOVERS_TO_SUSPECT = 2
TAKEOVERS_TO_ISOLATE = 3
SUSPECTS_AT_ONCE = 16


def must_run_alone(run: Run) -> bool:
    return run.streaks.takeovers >= TAKEOVERS_TO_ISOLATE


class Quarantine:
    """The suspects that are running on one worker."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}

    def enter(self, run: Run, token: str) -> bool:
        """Whether the run may go on now. A run that is no suspect always may."""
        if run.streaks.takeovers < TAKEOVERS_TO_SUSPECT:
            return True
        needed = SUSPECTS_AT_ONCE if must_run_alone(run) else 1
        if sum(self._slots.values()) + needed > SUSPECTS_AT_ONCE:
            return False
        self._slots[token] = needed
        return True

    def leave(self, token: str) -> None:
        self._slots.pop(token, None)
