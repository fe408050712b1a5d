"""The fleet's clock. It is Redis's, so that machines agree even if their own clocks do not."""

import time


class Clock:
    """The store's time at its last reply, plus what has passed here since."""

    def __init__(self) -> None:
        self._offset_ms = time.time() * 1000 - time.monotonic() * 1000

    def now_ms(self) -> int:
        return int(time.monotonic() * 1000 + self._offset_ms)

    def seconds_until(self, at_ms: int) -> float:
        """How long an event loop should wait for that time."""
        return (at_ms - self.now_ms()) / 1000

    def observe(self, store_ms: int) -> None:
        self._offset_ms = store_ms - time.monotonic() * 1000

    def override(self) -> str:
        """The time that scripts are to use, or nothing for their own."""
        return ""


class SetClock(Clock):
    """A clock that stands still until a test moves it, for both Python and Lua."""

    def __init__(self, now_ms: int | None = None) -> None:
        self._now_ms = int(time.time() * 1000) if now_ms is None else now_ms

    def advance(self, ms: int) -> None:
        self._now_ms += ms

    def now_ms(self) -> int:
        return self._now_ms

    def seconds_until(self, at_ms: int) -> float:
        # Work takes no time on this clock, so a near deadline must not cut short what is quick.
        return max(super().seconds_until(at_ms), 1)

    def observe(self, store_ms: int) -> None:
        pass

    def override(self) -> str:
        return str(self.now_ms())
