"""Runs the store's server, and stops it once no command uses it, even if all were killed.

Arguments: the users' lock file, then the server's command. Standard input is the server's lock,
which the server inherits, so that it is held for as long as either process lives.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from roundsman_kit.embedded.locks import try_lock

LOOK_EVERY_S = 0.5


def keep(users_lock: Path, command: list[str]) -> None:
    with users_lock.open("a") as users, subprocess.Popen(command) as server:
        while server.returncode is None:
            if try_lock(users):
                server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(LOOK_EVERY_S)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), sys.argv[2:])
