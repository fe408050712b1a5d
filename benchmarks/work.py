"""The work that every side does, and the check that it was done. It imports none of the sides."""

import base64
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

RESULT_CHARS = 1024
CHUNK = "word "
MODEL_URL = "BENCH_MODEL_URL"
"""The variable that names the loopback model's address."""

Decision = dict[str, Any]
Transcript = list[tuple[Decision, str]]
"""Each round's decision and result, as they were read back from the store."""


class WorkNotDone(Exception):
    """A side's store does not hold what the side was asked to do, so its figures are void."""


@dataclass(frozen=True)
class Stream:
    """How the loopback model sends a reply's text."""

    chunks: int
    gap_s: float = 0
    stamped: bool = False
    """Whether each chunk is the time at which it was sent."""


STREAMS = {
    "long": Stream(200),
    "paced": Stream(200, gap_s=0.015),
    "short": Stream(5),
    "stamped": Stream(400, gap_s=0.03, stamped=True),
}


@dataclass(frozen=True)
class Load:
    """Runs that are submitted together."""

    runs: int
    rounds: int = 8
    model_s: float = 0
    """The delay of a scripted model."""
    stream: str | None = None
    """One of `STREAMS`, to call the loopback model instead."""

    @property
    def total_rounds(self) -> int:
        return self.runs * self.rounds


def decision(turn: int) -> Decision:
    """The tool's arguments. All of a machine's processes share the monotonic clock."""
    return {"turn": turn, "at": round(time.monotonic(), 5)}


def prompt(rounds: int) -> str:
    """Makes the loopback model give its answer once it has made this many calls."""
    return f"Make {rounds} calls."


def random_text() -> str:
    return base64.b64encode(os.urandom(RESULT_CHARS * 3 // 4)).decode()


def check(load: Load, transcripts: Sequence[Transcript]) -> None:
    if len(transcripts) != load.runs:
        raise WorkNotDone(f"{len(transcripts)} of {load.runs} runs were stored.")
    for transcript in transcripts:
        turns = [decided["turn"] for decided, _ in transcript]
        if turns != list(range(load.rounds)):
            raise WorkNotDone(f"A run of {load.rounds} rounds stored the turns {turns}.")
    results = {result for run in transcripts for _, result in run if len(result) == RESULT_CHARS}
    if len(results) != load.total_rounds:
        raise WorkNotDone(f"{len(results)} of {load.total_rounds} results were stored whole.")


def first_decision_at(transcripts: Sequence[Transcript]) -> float:
    return min(transcript[0][0]["at"] for transcript in transcripts)
