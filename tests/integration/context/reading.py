"""A job of any length and weight: a model that reads page after page."""

import itertools

from roundsman import tool
from tests.support.provider import Answer, Call

FILLER = "the quick brown fox jumps over a lazy dog and "


def prose(chars):
    return (FILLER * (chars // len(FILLER) + 1))[:chars]


def page_text(number, chars):
    return f"Page {number}: {prose(chars)} End of {number}."


@tool(effect="read")
async def page(number: int, chars: int) -> str:
    """Read a page."""
    return page_text(number, chars)


def is_summary(seen):
    return "Write the notes" in seen.instructions


class Reader:
    """A script that reads for `rounds` turns, and then gives the steps of `then`."""

    def __init__(self, rounds, chars, *, batch=1, thinking=0, summary=None, then=None):
        numbers = itertools.count(1)
        turns = [
            Answer(
                thinking=(thinking and f"Thought {round}: {prose(thinking)}") or "",
                calls=[
                    Call("page", {"number": next(numbers), "chars": chars}) for _ in range(batch)
                ],
            )
            for round in range(1, rounds + 1)
        ]
        self._steps = iter([*turns, *(then or [Answer("Done")])])
        self._summary = summary or Answer("I read some pages.")

    def __call__(self, seen):
        step = self._summary if is_summary(seen) else next(self._steps)
        return step(seen) if callable(step) else step


def entries(fleet, packet, kind):
    log = fleet.client.run(packet.run_id).log(limit=100_000)
    return [entry.data for entry in log if entry.kind == kind]


def levels(fleet, packet):
    return [entry["level"] for entry in entries(fleet, packet, "compacted")]
