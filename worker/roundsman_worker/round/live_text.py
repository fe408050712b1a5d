"""Carries a reply's text to live readers, a few writes a second however small its chunks."""

import asyncio

from roundsman.core.values import encodable
from roundsman.core.views.metrics import observed
from roundsman_worker.models.interface import DeltaKind
from roundsman_worker.round.context import Round

PERIOD_S, TICK_S = 1 / 8, 1 / 64
"""A stream writes once in a period, on a tick, so that many share a batch and an fsync.

A slow stream is read as each period begins, so its text waits here for only one tick.
"""


class LiveText:
    """The end of a reply mostly needs no write of its own, since a commit follows at once."""

    def __init__(self, round: Round) -> None:
        self._round = round
        self._pending: list[tuple[DeltaKind, list[str]]] = []
        self._is_closed = self._is_write_due = False
        self._next_period_at = 0.0
        self._asked_ms: int | None = round.now_ms
        # Text may quote a secret argument, which is known for one only once its call has come.
        self._withheld = round.agent.has_secret_arguments or (
            round.loop is not None and any(t.signature.has_secrets for t in round.tools.values())
        )

    def add(self, kind: DeltaKind, text: str) -> None:
        if self._is_closed or not (text or kind == "reset"):
            return
        self._time_first_token()
        if not self._pending or self._pending[-1][0] != kind:
            self._pending.append((kind, []))
        self._pending[-1][1].append(text)
        if not self._withheld:
            self._write_soon()

    def close(self, *, is_whole: bool) -> None:
        self._is_closed = True
        if is_whole:
            self._time_first_token()  # a reply that is all calls has no text before it is whole
        if self._pending and (is_whole or not self._withheld):
            self._release()
            self._write_soon()

    def _time_first_token(self) -> None:
        if self._asked_ms is not None:
            round, asked_ms, self._asked_ms = self._round, self._asked_ms, None
            round.journal.count(observed("first_token", round.agent.name, round.now_ms - asked_ms))

    def _write_soon(self) -> None:
        if not self._is_write_due:
            self._is_write_due, loop = True, asyncio.get_running_loop()
            earliest = max(loop.time(), self._next_period_at)
            loop.call_at((earliest // TICK_S + 1) * TICK_S, self._write)

    def _write(self) -> None:
        self._is_write_due = False
        self._next_period_at = (asyncio.get_running_loop().time() // PERIOD_S + 1) * PERIOD_S
        if not self._is_closed:
            self._release()
        if self._round.journal.live_text:
            self._round.worker.spawn(self._round.send_live_text())

    def _release(self) -> None:
        """Mask the pending text, and give it to the journal."""
        scrubber = self._round.scrubber
        pieces = [(kind, scrubber.text(encodable("".join(texts)))) for kind, texts in self._pending]
        self._pending = []
        if pieces and not self._is_closed:
            # What might be the start of a secret waits until the rest shows whether it is.
            kind, text = pieces[-1]
            if held := scrubber.unsettled_tail(text):
                pieces[-1], self._pending = (kind, text[:-held]), [(kind, [text[-held:]])]
        self._round.journal.live_text += (each for each in pieces if each[1] or each[0] == "reset")
