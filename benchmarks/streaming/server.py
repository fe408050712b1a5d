"""The loopback provider, in a process of its own so that its CPU is nobody's."""

import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from benchmarks.work import decision
from tests.support.provider import Answer, Call, Provider, Seen

CHUNK, CHUNKS = "word ", 200


class WordByWord(Provider):
    def events_for(self, answer: Answer, seen: Seen) -> list[Any]:
        """The test provider sends a text in eighths. Cut each into single words."""
        words = CHUNKS // 8
        eighth, word = json.dumps(CHUNK * words), json.dumps(CHUNK)
        events = []
        for event in super().events_for(answer, seen):
            written = json.dumps(event)
            is_text = eighth in written
            events += [json.loads(written.replace(eighth, word))] * words if is_text else [event]
        return events


def _serve(gap_s: float) -> str:
    def reply(seen: Seen) -> Answer:
        call = Call("act", decision(len(seen.texts("result"))))
        return Answer(CHUNK * CHUNKS, calls=[call], gap_s=gap_s)

    return WordByWord(reply).__enter__().url  # it serves until its process ends


@contextmanager
def running_provider(gap_s: float) -> Iterator[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process.submit(_serve, gap_s).result()
