"""Time is the store's, so that machines whose own clocks disagree still agree."""

import time


class Clock:
    """The store's time at its last reply, plus what has passed here since."""

    def __init__(self) -> None:
        self._offset_ms = time.time() * 1000 - time.monotonic() * 1000

    def now_ms(self) -> int:
        return int(time.monotonic() * 1000 + self._offset_ms)

    def observe(self, store_ms: int) -> None:
        self._offset_ms = store_ms - time.monotonic() * 1000

    def override(self) -> str:
        """The time that scripts are to use, or nothing for their own."""
        return ""


class SetClock(Clock):
    """Stands still until a test moves it, in Python and in Lua alike."""

    def __init__(self, now_ms: int | None = None) -> None:
        self._now_ms = int(time.time() * 1000) if now_ms is None else now_ms

    def advance(self, ms: int) -> None:
        self._now_ms += ms

    def now_ms(self) -> int:
        return self._now_ms

    def observe(self, store_ms: int) -> None:
        pass

    def override(self) -> str:
        return str(self.now_ms())
