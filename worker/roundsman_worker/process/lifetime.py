"""Ends a worker's process on time, whatever hangs in it, and restarts it if it is unhealthy."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from roundsman.runtime.logs import get_logger

logger = get_logger(__name__)


def restart_in_place() -> Callable[[], object]:
    """Return a function that runs this process's command again, as it is now, with the same id."""
    folder, environment = Path.cwd(), dict(os.environ)

    def restart() -> None:
        os.chdir(folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)

    return restart


class Lifetime:
    """The process's deadline for exiting, and the `restart` that replaces it with a new worker."""

    def __init__(self, restart: Callable[[], object]) -> None:
        self._restart = restart
        self._end_at, self._code = float("inf"), 0
        self.stop_requested = False
        self.needs_restart = False

    @property
    def will_restart(self) -> bool:
        return self.needs_restart and not self.stop_requested

    def end_within(self, seconds: float, code: int) -> None:
        self._end_at, self._code = time.monotonic() + seconds, code

    def end_if_late(self) -> None:
        if time.monotonic() > self._end_at:
            logger.warning("a thread or a lifespan did not end, so this worker exits without it")
            self.end(self._code)

    def end(self, code: int) -> NoReturn:
        """End now, with no wait for threads."""
        if self.will_restart:
            try:
                self._restart()
            except OSError as error:
                logger.error("cannot restart", error=str(error))
                code = 1
        os._exit(code)
