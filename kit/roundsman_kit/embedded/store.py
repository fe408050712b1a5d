"""The embedded store: one private server for each home, which runs while any command uses it.

Each user shares `users.lock`, and whoever can take it alone stops the server. The server holds
`server.lock`, so there are never two on one data folder.
"""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roundsman.core.errors import SetupError, StoreUnavailable
from roundsman.runtime.extras import require
from roundsman.runtime.settings import Settings
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.locks import locked, try_lock

SUPERVISOR = "roundsman_kit.embedded.supervisor"
START_TIMEOUT_S = 120
REPLY_TIMEOUT_S = 5


PACKAGE = "valkey-server>=8"


@contextmanager
def using_store(settings: Settings, *, create: bool = False) -> Iterator[None]:
    """Keep the embedded store running, unless the settings name another Redis."""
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
    """Wait until the server answers, and start it if it is not running."""
    supervisor, deadline = None, time.monotonic() + START_TIMEOUT_S
    while _ask(home, b"PING") != b"+PONG":
        if supervisor is None and (supervisor := _start_unless_running(home)):
            deadline = time.monotonic() + START_TIMEOUT_S  # an install may have come first
        if (supervisor and supervisor.poll() is not None) or time.monotonic() > deadline:
            last_line = home.store_log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StoreUnavailable(
                f"The embedded store did not start. {home.store_log} ends with: {last_line}"
            )
        time.sleep(0.01)


def _start_unless_running(home: Home) -> subprocess.Popen[bytes] | None:
    with home.server_lock.open("a") as server_lock:
        if not try_lock(server_lock):
            return None
        supervisor = [sys.executable, "-Pm", SUPERVISOR, str(home.users_lock)]
        server = [
            str(find_server()),
            *("--port", "0", "--unixsocket", str(home.socket), "--unixsocketperm", "700"),
            *("--dir", str(home.data), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always"),
            *("--maxmemory-policy", "noeviction"),
        ]
        with home.store_log.open("wb") as log:
            return subprocess.Popen(
                supervisor + server,
                stdin=server_lock,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _stop_if_unused(home: Home) -> None:
    """Stop the server now if no other command uses it, so that no process is left behind."""
    with home.users_lock.open("a") as users:
        if try_lock(users) and _ask(home, b"SHUTDOWN") == b"":
            with locked(home.server_lock):
                pass


def _ask(home: Home, command: bytes) -> bytes | None:
    """Send a command and return the reply: empty if the server hung up, None if it is down."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(REPLY_TIMEOUT_S)
        try:
            connection.connect(str(home.socket))
            connection.sendall(command + b"\r\n")
            return connection.recv(200).strip()
        except OSError:
            return None


def find_server() -> Path:
    """The path of `valkey-server` or `redis-server`: from PATH, or installed into a cache."""
    if on_path := shutil.which("valkey-server") or shutil.which("redis-server"):
        return Path(on_path).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "roundsman").absolute()
    prefix = cache / "valkey"
    installed = prefix / ".installed"
    if not installed.exists():
        require(
            "embedded",
            "There is no Redis server on PATH, and fetching one",
            otherwise="install valkey-server or redis-server, set ROUNDSMAN_REDIS_URL",
        )
        cache.mkdir(parents=True, exist_ok=True)
        with locked(cache / "install.lock"):
            if not installed.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
                print(f"Installing valkey-server from conda-forge into {prefix}", file=sys.stderr)
                asyncio.run(_install(prefix))
                installed.touch()
    return prefix / "bin" / "valkey-server"


async def _install(prefix: Path) -> None:
    import rattler

    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [PACKAGE], virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        why = str(error).partition("\n")[0]
        raise SetupError(
            f"Could not install valkey-server ({why}): put it or redis-server on PATH, "
            "or set ROUNDSMAN_REDIS_URL."
        ) from None
