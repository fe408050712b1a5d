"""The process that runs the embedded Redis, and stops it once no command uses it.

It does so even if every command was killed. Its arguments are the users' lock file, and then the
server's command. Standard input is the server's lock, which the server inherits, so the lock is
held for as long as either process lives.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from roundsman_kit.embedded.locks import try_lock

POLL_S = 0.5


def supervise(users_lock: Path, command: list[str]) -> None:
    with users_lock.open("a") as users, subprocess.Popen(command) as server:
        while server.returncode is None:
            if try_lock(users):
                server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(POLL_S)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), sys.argv[2:])
