"""What a message does to a run. Apply each entry before taking the next."""

from collections.abc import Iterator, Sequence

from roundsman.core.endings import drop_open_actions
from roundsman.core.log import Entry, Heard, Resolved, Resumed
from roundsman.core.packet import options
from roundsman.core.run import Run


def is_deaf(run: Run) -> bool:
    """A message cannot stand in for a decision, nor take a handoff from whoever has claimed it."""
    return run.handoff_open and ("resume" not in options(run) or run.claimed_by is not None)


def reopen(run: Run, messages: Sequence[Heard]) -> Iterator[Entry]:
    """With fresh rounds and time, and the same money."""
    if run.handoff_open:
        yield from drop_open_actions(run)
        yield Resolved(resolution="message", by=messages[0].by, closes_handoff=True)
    yield Resumed(afresh=True)
    yield from messages
    yield run.moved("ready", "a message came")
