"""The repetition rule: a call that can teach the run nothing new does not run."""

from dataclasses import dataclass, field

from roundsman.core.log.states import Status

FIRST_POLL_GAP_MS = 500
POLL_GAP_GROWTH = 1.5
MAX_POLL_GAP_MS = 30_000


@dataclass(slots=True)
class _LastRun:
    result: str
    equal_in_a_row: int
    news_seen: int
    at_ms: int


@dataclass(slots=True)
class Repetition:
    """The calls that a run has made, by fingerprint, and their results, by digest."""

    last_write: str | None = None
    _write_before: str | None = None
    _news: int = 0
    _pairs: set[tuple[str, str]] = field(default_factory=set)
    _last: dict[str, _LastRun] = field(default_factory=dict)

    def note_news(self) -> None:
        self._news += 1

    def note_write(self, call: str | None, status: Status) -> None:
        """A write that may have happened counts as the last, until a person says otherwise."""
        if status in ("succeeded", "unknown"):
            self._write_before = self.last_write if status == "unknown" else call
            self.last_write = call
        elif call == self.last_write:
            self.last_write = self._write_before

    def note_result(self, call: str, result: str, at_ms: int) -> None:
        if (call, result) not in self._pairs:
            self._pairs.add((call, result))
            self.note_news()
        last = self._last.get(call)
        equal = last.equal_in_a_row + 1 if last and last.result == result else 1
        self._last[call] = _LastRun(result, equal, self._news, at_ms)

    def is_stuck(self, call: str) -> bool:
        last = self._last.get(call)
        return last is not None and last.equal_in_a_row >= 2 and last.news_seen == self._news

    def next_poll_ms(self, call: str) -> int:
        """When a poll may next run. The gap grows for as long as its answer stays the same."""
        if (last := self._last.get(call)) is None:
            return 0
        gap_ms = FIRST_POLL_GAP_MS * POLL_GAP_GROWTH ** min(last.equal_in_a_row - 1, 20)
        return last.at_ms + min(int(gap_ms), MAX_POLL_GAP_MS)
