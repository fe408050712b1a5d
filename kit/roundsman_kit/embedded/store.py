"""The embedded store: one private server for each home, which runs while any command uses it.

Each user shares `users.lock`, and whoever can take it alone stops the server. The server holds
`server.lock`, so there are never two on one data folder.
"""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.settings import Settings
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.locks import locked, try_lock
from roundsman_kit.embedded.server import find_server

START_PATIENCE_S = 120
REPLY_PATIENCE_S = 5


@contextmanager
def using_store(settings: Settings, *, create: bool = False) -> Iterator[None]:
    """Keep the embedded store up meanwhile, unless the settings name another Redis."""
    if settings.redis_url:
        yield
        return
    home = Home(settings)
    if not (create or home.data.is_dir()):
        raise SetupError(
            f"There is no store in {home.path}: set ROUNDSMAN_REDIS_URL, "
            "or start one with `roundsman up APP`."
        )
    home.create_for_store()
    try:
        with locked(home.users_lock, shared=True):
            _await_server(home)
            yield
    finally:
        _stop_if_unused(home)


def server_is_running(home: Home) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        try:
            connection.connect(str(home.socket))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass  # its backlog is full
    return True


def _await_server(home: Home) -> None:
    keeper, deadline = None, time.monotonic() + START_PATIENCE_S
    while _ask(home, b"PING") != b"+PONG":
        if keeper is None and (keeper := _start_unless_running(home)):
            deadline = time.monotonic() + START_PATIENCE_S  # an install may have come first
        if (keeper and keeper.poll() is not None) or time.monotonic() > deadline:
            last_words = home.store_log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StoreUnavailable(
                f"The embedded store did not start. {home.store_log} ends with: {last_words}"
            )
        time.sleep(0.01)


def _start_unless_running(home: Home) -> subprocess.Popen[bytes] | None:
    with home.server_lock.open("a") as server_lock:
        if not try_lock(server_lock):
            return None
        keeper = [sys.executable, "-P", "-m", "roundsman_kit.embedded.keeper", str(home.users_lock)]
        server = [
            str(find_server()),
            *("--port", "0", "--unixsocket", str(home.socket), "--unixsocketperm", "700"),
            *("--dir", str(home.data), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always"),
            *("--maxmemory-policy", "noeviction"),
        ]
        with home.store_log.open("wb") as log:
            return subprocess.Popen(
                keeper + server, stdin=server_lock, stdout=log, stderr=log, start_new_session=True
            )


def _stop_if_unused(home: Home) -> None:
    """The keeper would do this a moment later, but a finished command should leave nothing."""
    with home.users_lock.open("a") as users:
        if try_lock(users) and _ask(home, b"SHUTDOWN") == b"":
            with locked(home.server_lock):
                pass


def _ask(home: Home, command: bytes) -> bytes | None:
    """The server's reply: empty if it hung up, and None if it is not there."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(REPLY_PATIENCE_S)
        try:
            connection.connect(str(home.socket))
            connection.sendall(command + b"\r\n")
            return connection.recv(200).strip()
        except OSError:
            return None
